"""A call's arguments, from flags, files or standard input, so that a player need not quote them."""

import codecs
import contextlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from execcritic.agent.tools import Tool
from execcritic.errors import InputError

MAX_BYTES = 1 << 20


def read_text(source: str) -> str:
    """Reads a file, or for `-` standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{_named(source)} is over {MAX_BYTES >> 20} MiB. Do less in one step.")
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except OSError as error:
        raise InputError(
            f"cannot read {source[:200]}: {error.strerror}. Name a file on this machine, not in the sandbox."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{_named(source)} is not UTF-8 text. Save it as that.") from None
    # Where only some lines end in CRLF, they are meant to.
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def read_object(source: str) -> dict[str, Any]:
    """Reads a JSON object from `source` itself, or from the file that it names."""
    inline = source.lstrip().startswith("{")
    try:
        value = json.loads(source if inline else read_text(source))
    except (ValueError, RecursionError) as error:
        what = "the argument" if inline else _named(source)
        raise InputError(f"{what} is not JSON ({error}). Nothing was sent; correct it.") from None
    if not isinstance(value, dict):
        raise InputError(f"{_named(source)} must hold a JSON object. Nothing was sent; correct it.")
    return value


def arguments_of(tool: Tool, source: str | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers a call's arguments. A flag beats the same key in `source`."""
    schemas, arguments = tool.parameters["properties"], read_object(source) if source else {}
    for name, value in flags.items():
        if value:
            arguments[name] = read_object(value) if schemas[name].get("type") == "object" else value
    return arguments


def _named(source: str) -> str:
    return "standard input" if source == "-" else source
