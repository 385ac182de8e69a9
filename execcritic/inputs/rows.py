"""JSON Lines files, read whole before any work starts, so that every bad row is named at once."""

import json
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
from execcritic.text import encodable

MAX_ROW_CHARS = 32 << 20
FAULTS_SHOWN = 10


def _list(value: object) -> object:
    """Data sets store a list as a JSON string."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value or "[]")
    except (ValueError, RecursionError):
        raise ValueError('give a list, such as ["a", "b"]') from None


def _bytes(value: object) -> object:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(lambda value: encodable(value) if isinstance(value, str) else value)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Strings = Annotated[list[Text], BeforeValidator(_list)]
Patch = Annotated[bytes, BeforeValidator(_bytes)]


class Row(BaseModel):
    """Keys match in any letter case, and null is the same as absent."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        folded: dict[str, Any] = {}
        for key, value in row.items():
            name = key.strip().lower()
            if value is not None and folded.setdefault(name, value) != value and name in cls.model_fields:
                raise ValueError(f"two keys spell `{name}`, with different values; remove one")
        return folded


R = TypeVar("R", bound=Row)


def read_rows(path: Path, kind: type[R], only: frozenset[str] = frozenset()) -> list[R]:
    """With `only`, rows of other instances are not checked."""
    rows, faults = [], []
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), start=1):
                if len(line) > MAX_ROW_CHARS:
                    raise InputError(
                        f"{path}:{number}: a row may have {MAX_ROW_CHARS:,} characters. Shorten it."
                    )
                try:
                    if line.strip() and _wanted(row := json.loads(line.lstrip("\ufeff")), only):
                        rows.append(kind.model_validate(row))
                except (ValueError, RecursionError) as error:
                    faults.append(f"{path}:{number}: {_fault(error)}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from None
    if faults:
        more = [f"and {len(faults) - FAULTS_SHOWN} more"] if len(faults) > FAULTS_SHOWN else []
        raise InputError(
            "\n".join([*faults[:FAULTS_SHOWN], *more, "Correct or remove these rows. Nothing was run."])
        )
    return rows


def _wanted(row: object, only: frozenset[str]) -> bool:
    if not only or not isinstance(row, dict):
        return True
    return all(
        str(value).strip() in only for key, value in row.items() if key.strip().lower() == "instance_id"
    )


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON ({error.msg}, column {error.colno}); each row must be one object on one line"
    if not isinstance(error, ValidationError):
        return "nested too deeply, or holds a number that is too long"
    return "; ".join(
        f"{'.'.join(map(str, e['loc'])) or 'the row'}: {e['msg'].removeprefix('Value error, ')}"
        for e in error.errors()[:5]
    )
