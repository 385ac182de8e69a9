"""Patches and tests that were written elsewhere, in the form of SWE-bench's predictions."""

import json
from typing import Any

from pydantic import model_validator

from execcritic.inputs.rows import Name, Patch, Row, Strings, Text
from execcritic.v1.episodes_pb2 import Bundle


class PatchRow(Row):
    instance_id: Name
    model_name_or_path: Text = "supplied"
    model_patch: Patch = b""

    @model_validator(mode="wrap")
    @classmethod
    def _has_patch(cls, row: Any, validate: Any) -> Any:
        """A null patch is an empty one, but a misspelt key must not be."""
        if isinstance(row, dict) and "model_patch" not in (key.strip().lower() for key in row):
            raise ValueError("`model_patch` is missing")
        return validate(row)


class CandidateRow(PatchRow):
    resolved: bool | None = None
    local_resolved: bool | None = None

    @property
    def right(self) -> bool | None:
        return self.resolved if self.local_resolved is None else self.local_resolved


class BundleRow(PatchRow):
    command: Text = ""
    contract: dict[str, Any] | None = None
    test_nodes: Strings = []

    def bundle(self) -> Bundle:
        contract = json.dumps(self.contract, sort_keys=True, ensure_ascii=False) if self.contract else ""
        return Bundle(
            patch=self.model_patch, command=self.command, contract=contract, test_nodes=self.test_nodes
        )
