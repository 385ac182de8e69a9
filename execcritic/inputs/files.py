"""The rows in a source: JSON Lines, JSON, Parquet, a patch, a folder of these, or a Hugging Face data set."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from execcritic.errors import InputError

MAX_ROW_CHARS = 32 << 20
MAX_JSON_CHARS = 1 << 30

TABLES = (".jsonl", ".json", ".parquet")
PATCHES = (".patch", ".diff")

_ID_KEYS = ("instance_id", "metadata", "number", "problem_statement", "model_patch", "messages")
_DATA_SET = re.compile(r"([\w-][\w.-]*/[\w.-]+)(?::(.+))?")

Placed = tuple[str, object]
"""Where a row is, for messages, and the row, or the error that reading it gave."""


def raw_rows(source: Path) -> Iterator[Placed]:
    named = _DATA_SET.fullmatch(str(source))
    if named and not source.parent.exists() and source.suffix.lower() not in TABLES + PATCHES:
        from execcritic.inputs.hub import download

        paths = download(named[1], named[2])
    elif source.is_dir():
        paths = sorted(path for path in source.iterdir() if path.suffix.lower() in TABLES + PATCHES)
    else:
        paths = [source]
    for path in paths:
        yield from documents(path)


def documents(path: Path) -> Iterator[Placed]:
    """The rows of one file."""
    try:
        yield from _file(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from None


def _file(path: Path) -> Iterator[Placed]:
    if path.suffix.lower() == ".parquet":
        yield from _parquet(path)
    elif path.suffix.lower() in PATCHES:
        if path.stat().st_size > MAX_ROW_CHARS:
            raise InputError(f"{path} is over {MAX_ROW_CHARS >> 20} MiB. Leave generated files out of it.")
        patch = path.read_bytes().decode("utf-8-sig", errors="surrogateescape")
        yield str(path), {"instance_id": path.stem, "model_patch": patch}
    else:
        with path.open(encoding="utf-8-sig") as file:
            yield from _json(path, file)


def _parquet(path: Path) -> Iterator[Placed]:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=64)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
            yield f"{path}, row {number}", row
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}. Download it again.") from None


def _json(path: Path, file: TextIO) -> Iterator[Placed]:
    """One value on each line, or else one value in all."""
    first = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_JSON_CHARS + 1), ""), start=1):
        if not (text := line.lstrip("\ufeff").strip()):
            continue
        value = _loads(text)
        if first and isinstance(value, Exception) and (text[0] == "[" or text == "{"):
            value = _loads("\n" * (number - 1) + line + file.read(MAX_JSON_CHARS))
            number = value.lineno if isinstance(value, json.JSONDecodeError) else number
        first = False
        rows = list(_spread(value))
        if len(rows) == 1 and len(text) > MAX_ROW_CHARS:
            raise InputError(f"{path}:{number}: a row may have {MAX_ROW_CHARS:,} characters. Shorten it.")
        for place, row in rows:
            yield f"{path}, {place}" if place else f"{path}:{number}", row


def _loads(text: str) -> object:
    if len(text) > MAX_JSON_CHARS:
        return ValueError(f"one JSON value may have {MAX_JSON_CHARS:,} characters; use JSON Lines")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        return error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"the key {key[:100]!r} occurs twice in one object; keep one")
    return found


def _spread(value: object) -> Iterator[Placed]:
    """A list holds rows, and so does an object whose keys are the tasks' ids."""
    if isinstance(value, list):
        yield from ((f"item {number}", row) for number, row in enumerate(value, start=1))
    elif isinstance(value, dict) and value and not any(key.strip().lower() in _ID_KEYS for key in value):
        if not all(isinstance(entry, dict | list) for entry in value.values()):
            yield "", value
            return
        for name, entry in value.items():
            for row in entry if isinstance(entry, list) else [entry]:
                yield f"key {name[:100]!r}", {"instance_id": name, **row} if isinstance(row, dict) else row
    else:
        yield "", value
