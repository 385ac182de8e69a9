"""Patches as the harness's own git writes them: no renames, and one section for each file."""

import codecs
import contextlib
import os
import re
from collections.abc import Collection

MAX_PATCH_BYTES = 16 << 20


def sections(patch: bytes) -> list[tuple[str, bytes]]:
    """Each file's path and its part of the patch. No line of content can start like a header."""
    return [(_path(part), part) for part in re.split(rb"(?m)^(?=diff --git )", patch) if part]


def paths(patch: bytes) -> list[str]:
    return list(dict.fromkeys(path for path, _ in sections(patch)))


def existing(patch: bytes) -> list[str]:
    """The paths of the files that it does not create."""
    return [path for path, part in sections(patch) if b"\nnew file mode " not in part.partition(b"\n@@")[0]]


def without(patch: bytes, dropped: Collection[str]) -> bytes:
    return b"".join(part for path, part in sections(patch) if path not in dropped)


def makes_link(section: bytes) -> bool:
    return b" 120000\n" in section.partition(b"\n@@")[0]


def added_lines(section: bytes) -> dict[int, str]:
    """The lines that one file's part adds, by their numbers in the new file."""
    found, number = {}, 0
    for line in section.split(b"\n"):
        if hunk := re.match(rb"@@ -[\d,]+ \+(\d+)", line):
            number = int(hunk[1])
        elif number and line[:1] in (b" ", b"+"):
            if line[:1] == b"+":
                found[number] = line[1:].decode(errors="replace")
            number += 1
    return found


def _path(section: bytes) -> str:
    both = section.partition(b"\n")[0].removeprefix(b"diff --git ")
    name = both[: len(both) // 2]
    if name.startswith(b'"'):
        with contextlib.suppress(ValueError):
            name = codecs.escape_decode(name[1:-1])[0]
    return os.fsdecode(name.removeprefix(b"a/"))
