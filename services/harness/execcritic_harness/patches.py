"""Patches as the harness's own git writes them: no renames, and one section for each file."""

import codecs
import contextlib
import hashlib
import io
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

MAX_PATCH_BYTES = 16 << 20

_HEADER = re.compile(
    rb"diff --git .*\n(?:new file mode 100(644|755)\n)?index (\w{7,})\.\.(\w{7,})(?: 100(644|755))?\n"
    rb"(?:--- .*\n\+\+\+ .*\n)?"
)
_HUNK = re.compile(rb"(?m)^@@ -(\d{1,9})(?:,(\d+))? .*\n")


class File(NamedTuple):
    content: bytes
    mode: int


def sections(patch: bytes) -> list[tuple[str, bytes]]:
    """Each file's path and its part of the patch. No line of content can start like a header."""
    return [(_path(part), part) for part in re.split(rb"(?m)^(?=diff --git )", patch) if part]


def paths(patch: bytes) -> list[str]:
    return list(dict.fromkeys(path for path, _ in sections(patch)))


def without(patch: bytes, dropped: Collection[str]) -> bytes:
    return b"".join(part for path, part in sections(patch) if path not in dropped)


def makes_link(section: bytes) -> bool:
    return b" 120000\n" in section.partition(b"\n@@")[0]


def without_litter(patch: bytes, base: Path) -> bytes:
    """For anyone's patch: drops a binary file that it only mentions, and a new file that Base already has.
    Both come from taking the diff of a whole build folder."""

    def litter(path: str, part: bytes) -> bool:
        header = part.partition(b"\n@@")[0]
        again = b"\nnew file mode " in header and os.path.lexists(base / path.lstrip("/"))
        return again or bool(re.search(rb"(?m)^Binary files .* differ\r?$", header))

    return b"".join(part for path, part in sections(patch) if not litter(path, part))


def written(patch: bytes, base: Path) -> dict[str, File] | None:
    """The files as git would leave them, proven by the patch's hashes. None unless it only writes text."""
    found: dict[str, File] = {}
    for path, section in sections(patch):
        header, file = _HEADER.match(section), base / path
        if not header or path in found or {"", ".", "..", ".git"} & set(path.lower().split("/")):
            return None
        new_mode, before, after, mode = header.groups()
        try:
            if file.resolve() != base.resolve() / path or not (new_mode or mode):
                return None
            old = file.read_bytes()
        except FileNotFoundError:
            old = None
        except (OSError, RuntimeError, ValueError):
            return None
        if (old is None) != bool(new_mode) or not (old is None or _blob_id(old).startswith(before)):
            return None
        new = _patched(old or b"", section[header.end() :])
        if not _blob_id(new).startswith(after):
            return None
        found[path] = File(new, int(new_mode or mode, 8))
    folders = {str(folder) for path in found for folder in Path(path).parents}
    return None if folders & set(found) else found


def _patched(old: bytes, hunks: bytes) -> bytes:
    lines, taken, new = io.BytesIO(old).readlines(), 0, list[bytes]()
    parts = _HUNK.split(hunks)
    for start, count, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        first = int(start) - (count != b"0")
        new += lines[taken:first]
        taken = first
        for mark, text, unended in re.findall(rb"([ +-])(.*\n)(\\.*\n)?", body):
            new += [] if mark == b"-" else [text[:-1] if unended else text]
            taken += mark != b"+"
    return b"".join([*new, *lines[taken:]])


def _blob_id(content: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest().encode()


def _path(section: bytes) -> str:
    both = section.partition(b"\n")[0].removeprefix(b"diff --git ")
    name = both[: len(both) // 2]
    if name.startswith(b'"'):
        with contextlib.suppress(ValueError):
            name = codecs.escape_decode(name[1:-1])[0]
    return os.fsdecode(name.removeprefix(b"a/"))
