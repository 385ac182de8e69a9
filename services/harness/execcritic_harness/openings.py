"""The repository's packages that a Python test file imports before it does anything else."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

# The text is an agent's, so no parser sees it. What this does not know ends the opening.
_STATEMENT = re.compile(
    rb"""(?:[ \t]*(?:\#(?!.*coding[:=]\s*(?!utf-8\b)\w)[^\r\n]*)?\r?\n|"{3}[^"\\]*"{3}\r?\n)*+
    (?:import[ ]([\w.]+)(?:[ ]as[ ]\w+)?|from[ ](\w[\w.]*)[ ]import[ ](\([\w\s,]*\)|[\w ,]+|\*))
    [ \t]*(?:\#[^\r\n]*)?\r?\n""",
    re.VERBOSE,
)
_MAX_BYTES = 1 << 14


def packages_ahead(text: bytes, base: Path, loaded: Collection[str]) -> tuple[str, ...]:
    """Modules to import in this order. They end with the last one of a package that is not yet loaded."""
    ahead: list[str] = []
    for name in _opening(text[:_MAX_BYTES], base):
        if name not in loaded and name not in ahead:
            if name.partition(".")[0] not in loaded or not _is_module(name, base):
                break
            ahead.append(name)
    packages = tuple(f"{name}." for name in ahead if os.path.isdir(base.joinpath(*name.split("."))))
    while ahead and not f"{ahead[-1]}.".startswith(packages):
        ahead.pop()
    return tuple(ahead)


def _opening(text: bytes, base: Path) -> Iterator[str]:
    end = 0
    while statement := _STATEMENT.match(text, end):
        end, module = statement.end(), (statement[1] or statement[2]).decode()
        parts = module.split(".")
        yield from (".".join(parts[: n + 1]) for n in range(len(parts)))
        inner = re.findall(r"(\w+)(?:\s+as\s+\w+)?", (statement[3] or b"").decode())
        yield from (name for one in inner if _is_module(name := f"{module}.{one}", base))


def _is_module(name: str, base: Path) -> bool:
    path = base.joinpath(*name.split("."))
    return "__" not in name and (os.path.isfile(f"{path}.py") or os.path.isfile(path / "__init__.py"))
