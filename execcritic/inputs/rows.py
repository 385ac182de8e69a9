"""Rows, all checked before any work starts, so that every bad one is named at once."""

import ast
import io
import json
import tokenize
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)

from execcritic.errors import InputError
from execcritic.inputs.files import raw_rows
from execcritic.text import encodable

FAULTS_SHOWN = 10
MAX_LITERAL_CHARS = 8 << 20


def as_list(value: object) -> Any:
    """Parses a list that a data set stores as a string, in JSON's or Python's spelling."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.strip() or "[]")
    except (ValueError, RecursionError):
        pass
    try:
        text = value.strip()[:MAX_LITERAL_CHARS]
        listed = ast.literal_eval(text)
        # numpy prints ['a' 'b'], which Python reads as ['ab'].
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        if len(listed) != sum(token.type == tokenize.STRING for token in tokens):
            raise ValueError
        return listed
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise ValueError('give a list with commas, such as ["a", "b"]') from None


def _bytes(value: object) -> object:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(lambda value: encodable(value) if isinstance(value, str) else value)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Strings = Annotated[list[Text], BeforeValidator(as_list)]
Patch = Annotated[bytes, BeforeValidator(_bytes)]

Raw = dict[str, Any]


class Row(BaseModel):
    """Keys match in any letter case, and null is the same as absent."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def translate(cls, row: Raw) -> Iterable[Raw]:
        """Turns a published row, with its keys in lower case, into rows with this model's keys."""
        return [row]

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, row: Any) -> Any:
        return {k: v for k, v in lowered(row).items() if v is not None} if isinstance(row, dict) else row


def lowered(row: Raw) -> Raw:
    folded: Raw = {}
    for key, value in row.items():
        name = key.strip().lower()
        if folded.get(name) is None:
            folded[name] = value
        elif value is not None and folded[name] != value:
            raise ValueError(f"two keys spell `{name}`, with different values; remove one")
    return folded


def first(row: Raw, *keys: str) -> Any:
    return next((row[key] for key in keys if row.get(key) is not None), None)


def flattened(row: Raw) -> Raw:
    """Lifts the keys that some sets keep under `metadata`, and joins Multi-SWE-bench's three-part id."""
    for _ in range(2):
        if isinstance(inner := row.get("metadata"), dict):
            row = {**lowered(inner), **{k: v for k, v in row.items() if k != "metadata" and v is not None}}
    if not row.get("instance_id") and all(row.get(key) for key in ("org", "repo", "number")):
        return {**row, "instance_id": f"{row['org']}__{row['repo']}-{row['number']}"}
    return row


R = TypeVar("R", bound=Row)


def read_rows(path: Path, kind: type[R], only: frozenset[str] = frozenset()) -> list[R]:
    """Reads and checks a source's rows. With `only`, rows of other instances are not checked."""
    rows: list[R] = []
    faults = []
    for place, raw in raw_rows(path):
        try:
            if isinstance(raw, Exception):
                raise raw
            if not isinstance(raw, dict):
                raise ValueError("a row must be a JSON object")
            row = flattened(lowered(raw))
            if not only or str(row.get("instance_id") or next(iter(only))).strip() in only:
                rows += map(kind.model_validate, kind.translate(row))
        except (ValueError, RecursionError, TypeError, AttributeError, LookupError) as error:
            faults.append(f"{place}: {_fault(error)}")
    if faults:
        more = [f"and {len(faults) - FAULTS_SHOWN} more"] if len(faults) > FAULTS_SHOWN else []
        raise InputError(
            "\n".join([*faults[:FAULTS_SHOWN], *more, "Correct or remove these rows. Nothing was run."])
        )
    return rows


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg}, column {error.colno}); write one object on each line, or one list"
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if isinstance(error, ValidationError):
        return "; ".join(
            f"{'.'.join(map(str, e['loc'])) or 'the row'}: {e['msg'].removeprefix('Value error, ')}"
            for e in error.errors()[:5]
        )
    return (
        str(error)
        if isinstance(error, ValueError)
        else f"a value has the wrong type or lacks a key ({error})"
    )
