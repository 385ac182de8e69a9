"""Reads unified diffs.

Most functions take a patch as our own git writes it, with no renames and one section for each file.
`split_files` and `numbered` take a patch that anyone wrote.
"""

import codecs
import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

MAX_PATCH_BYTES = 16 << 20

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_FILE = re.compile(rb"(?m)^(?:diff --git .*\n(?:(?!diff --git |@@ ).*\n)*|--- .*\n\+\+\+ .*\n(?=@@ ))")
_NAME = re.compile(rb"(?m)^(?:---|\+\+\+) (?!/dev/null)([^\t\r\n]+)")
_ROUTINE_HEADERS = ("index ", "--- ", "+++ ", "new file mode 100644")


def sections(patch: bytes) -> list[tuple[str, bytes]]:
    """Returns each file's path and its part of the patch. No line of content can start like a header."""
    return [(_path(part), part) for part in re.split(rb"(?m)^(?=diff --git )", patch) if part]


def paths(patch: bytes) -> list[str]:
    return list(dict.fromkeys(path for path, _ in sections(patch)))


def existing(patch: bytes) -> list[str]:
    """Returns the paths of the files that a patch does not create."""
    return [path for path, part in sections(patch) if b"\nnew file mode " not in _header(part)]


def deleted(patch: bytes) -> list[str]:
    return [path for path, part in sections(patch) if b"\ndeleted file mode " in _header(part)]


def without(patch: bytes, dropped: Collection[str]) -> bytes:
    return b"".join(part for path, part in sections(patch) if path not in dropped)


def makes_link(section: bytes) -> bool:
    return b" 120000\n" in _header(section)


def split_hunks(section: bytes) -> tuple[bytes, list[bytes]]:
    """Returns one file's header, and its hunks."""
    header, *hunks = re.split(rb"(?m)^(?=@@ )", section)
    return header, hunks


def hunk_starts(section: bytes) -> list[int]:
    """Returns the line of the old file at which each hunk starts."""
    return [int(found[1]) for line in _lines(section) if (found := _HUNK.match(line))]


def added_lines(section: bytes) -> dict[int, str]:
    """Returns the lines that one file's part adds, by their numbers in the new file."""
    found, number = {}, 0
    for line in _lines(section):
        if hunk := _HUNK.match(line):
            number = int(hunk[3])
        elif number and line[:1] in (" ", "+"):
            if line[:1] == "+":
                found[number] = line[1:]
            number += 1
    return found


@dataclass(frozen=True)
class FilePatch:
    """One file's share of a patch that anyone wrote."""

    head: bytes
    body: bytes

    @property
    def names(self) -> list[str]:
        """The file's names as they are written, the new one last."""
        both = self.head.partition(b"\n")[0].removeprefix(b"diff --git ").rstrip()
        written = _NAME.findall(self.head) or [both[len(both) // 2 + 1 :]]
        return [os.fsdecode(_unquoted(name)) for name in written]

    @property
    def creates(self) -> bool:
        return b"\nnew file mode " in self.head

    @property
    def lacks_content(self) -> bool:
        """Whether it only says that a binary file differs."""
        return bool(re.search(rb"(?m)^Binary files .* differ\r?$", self.head))

    def path(self, strip: int) -> str:
        """Returns the new name without its first `strip` folders, as `patch -p` does."""
        return self.names[-1].split("/", strip)[-1]

    def pieces(self) -> list[bytes]:
        """Returns a patch for each hunk, the last first. A change to the file as a whole is one piece."""
        whole = re.search(rb"(?m)^(rename |copy |old mode |(---|\+\+\+) /dev/null)", self.head)
        hunks = [] if whole else split_hunks(self.body)[1]
        return [self.head + hunk for hunk in reversed(hunks or [self.body])]


def split_files(patch: bytes) -> Iterator[FilePatch]:
    """Splits a patch that git or `diff -u` wrote. Text before the first file is dropped."""
    heads = list(_FILE.finditer(patch))
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(patch)], strict=False):
        yield FilePatch(head[0], patch[head.end() : end])


@dataclass(frozen=True)
class Line:
    sign: str
    """`+`, `-`, a space, or `@` for a note."""
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class NumberedFile:
    path: str = ""
    hunks: list[list[Line]] = field(default_factory=lambda: [[]])
    """The first holds the notes before any hunk."""


def numbered(lines: Sequence[str]) -> list[NumberedFile]:
    """Gives each line of any text its file and its numbers, for display. What is no patch becomes notes."""
    files = [NumberedFile()]
    old = new = old_left = new_left = 0
    binary = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        file, sign = files[-1], line[:1] or " "
        # Only a hunk's counts tell a removed `-- comment` from the next file's `--- name`.
        if (old_left > 0 and sign in "- ") or (new_left > 0 and sign in "+ "):
            in_old, in_new = sign != "+", sign != "-"
            file.hunks[-1].append(Line(sign, line[1:], old if in_old else None, new if in_new else None))
            old, old_left, new, new_left = old + in_old, old_left - in_old, new + in_new, new_left - in_new
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            file.hunks.append([Line("@", line)])
        elif line.startswith("diff --git "):
            files.append(NumberedFile(_shown_path(re.split(r' (?="?b/)', line)[-1])))
            old_left, new_left, binary = 0, 0, False
        elif line.startswith("--- ") and following.startswith("+++ "):
            if file.hunks[1:] or len(files) == 1:
                files.append(NumberedFile())
            files[-1].path = _shown_path(line[4:] if following.startswith("+++ /dev/null") else following[4:])
        elif line and not binary and not line.startswith(_ROUTINE_HEADERS):
            binary = line.startswith("GIT binary patch")
            file.hunks[-1].append(Line("@", line))
    return [file for file in files if file.path or any(file.hunks)]


def _header(section: bytes) -> bytes:
    return section.partition(b"\n@@")[0]


def _lines(section: bytes) -> list[str]:
    return section.decode(errors="replace").split("\n")


def _path(section: bytes) -> str:
    both = section.partition(b"\n")[0].removeprefix(b"diff --git ")
    return os.fsdecode(_unquoted(both[: len(both) // 2]).removeprefix(b"a/"))


def _shown_path(name: str) -> str:
    written = name.partition("\t")[0].strip().encode()
    return re.sub(r"^[ab]/", "", _unquoted(written).decode(errors="replace"))


def _unquoted(name: bytes) -> bytes:
    """Undoes git's quoting of a name with unusual bytes."""
    if name.startswith(b'"'):
        with contextlib.suppress(ValueError):
            return codecs.escape_decode(name[1:-1])[0]
    return name
