"""Patches and tests that were written elsewhere: SWE-bench's predictions, and the forms near them."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

from execcritic.inputs.rows import Name, Patch, Raw, Row, Strings, Text, first, lowered
from execcritic.v1.episodes_pb2 import Bundle

_PATCH_KEYS = (
    "model_patch",
    "patch",
    "fix_patch",
    "patch_text",
    "submission",
    "candidate_patch",
    "git_patch",
)
# A label measured in the task's own environment comes before a published one.
_LABEL_KEYS = (
    *("local_resolved", "oracle_resolved", "resolved", "actual_verify_resolved", "label"),
    *("verify_status", "actual_verify_status", "published_resolved"),
)
_WORDS = {
    **dict.fromkeys(("resolved", "pass", "passed", "success"), True),
    **dict.fromkeys(("unresolved", "fail", "failed", "error"), False),
}
_ENTERING = re.compile(r"\s*cd +/\S* *(&&|;) *")


def _patch(row: Raw, keys: Iterable[str]) -> object:
    """Takes a null patch for an empty one, and refuses a row that has no such key."""
    key = next((key for key in keys if key in row), None)
    if key is None:
        raise ValueError("`model_patch` is missing")
    return row[key]


class PatchRow(Row):
    instance_id: Name
    model_name_or_path: Text = "supplied"
    model_patch: Patch = b""

    @classmethod
    def translate(cls, row: Raw) -> Iterable[Raw]:
        for sample in row.get("samples") or [{}]:
            one = {**(row.get("test_result") or {}), **row, **lowered(sample)}
            yield {**one, "model_patch": _patch(one, _PATCH_KEYS)}


def _label(value: object) -> object:
    return _WORDS.get(value.strip().lower(), value.strip()) if isinstance(value, str) else value


class CandidateRow(PatchRow):
    right: Annotated[bool | None, BeforeValidator(_label)] = None

    @classmethod
    def translate(cls, row: Raw) -> Iterable[Raw]:
        for one in super().translate(row):
            label = first(one, *_LABEL_KEYS)
            if label is None and bool(one.get("resolved_count")) != bool(one.get("unresolved_count")):
                label = bool(one.get("resolved_count"))
            yield {**one, "right": True if label is None and one.get("source_type") == "gold" else label}


class BundleRow(PatchRow):
    command: Text = ""
    contract: Annotated[
        dict[str, Any] | None, BeforeValidator(lambda v: json.loads(v or "null") if isinstance(v, str) else v)
    ] = None
    test_nodes: Strings = []

    @classmethod
    def translate(cls, row: Raw) -> Iterable[Raw]:
        code, path = (
            first(row, "test_code", "code"),
            first(row, "test_file_path", "test_filename", "filename"),
        )
        if code and path and not first(row, "model_patch", "test_patch"):
            row = {**row, "model_patch": _new_file(path.removeprefix("/testbed/"), code)}
        command = first(row, "command", "test_command") or ""
        yield {
            **row,
            "model_patch": _patch(row, ("model_patch", "test_patch")),
            # Every command runs in the repository's root.
            "command": command[entering.end() :] if (entering := _ENTERING.match(command)) else command,
            "contract": first(row, "contract", "behavior_contract"),
        }

    def bundle(self) -> Bundle:
        contract = json.dumps(self.contract, sort_keys=True, ensure_ascii=False) if self.contract else ""
        listed = (self.contract or {}).get("test_nodes")
        nodes = self.test_nodes or (list(map(str, listed)) if isinstance(listed, list) else [])
        return Bundle(patch=self.model_patch, command=self.command, contract=contract, test_nodes=nodes)


def _new_file(path: str, text: str) -> str:
    lines = text.removesuffix("\n").split("\n")
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n" + "".join(
        f"+{line}\n" for line in lines
    )
