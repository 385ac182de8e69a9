"""A patch as files and numbered lines, each cut into coloured pieces. What is no patch is kept as notes."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pygments.lexers import find_lexer_class_for_filename  # type: ignore[import-untyped]
from pygments.token import Token  # type: ignore[import-untyped]

from execcritic.analysis.report import Json

MAX_LINES = 3000
MAX_LINE_CHARS = 2000
MAX_COLOURED_CHARS = 60_000
MAX_COLOURED_LINE_CHARS = 400
"""Lexers are regular expressions, and some take quadratic time on a long line."""

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_UNSHOWN = ("index ", "--- ", "new file mode 100644")
_COLOURS = (
    (Token.Comment, "comment"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Builtin, "number"),
    *(
        (kind, "name")
        for kind in (Token.Name.Function, Token.Name.Class, Token.Name.Decorator, Token.Name.Tag)
    ),
)

Pieces = list[tuple[str, str]]


@dataclass
class _Line:
    sign: str
    """`+`, `-`, a space, or `@` for a note."""
    text: str
    old: int | None = None
    new: int | None = None
    pieces: Pieces | None = None


@dataclass
class _File:
    path: str = ""
    hunks: list[list[_Line]] = field(default_factory=lambda: [[]])


def coloured(patch: bytes) -> Json:
    return _coloured(patch) if len(patch) > MAX_COLOURED_CHARS * 2 else _remembered(patch)


def _coloured(patch: bytes) -> Json:
    lines = patch.decode(errors="replace").removesuffix("\n").split("\n", MAX_LINES) if patch else []
    files, left = _parse([_shortened(line) for line in lines[:MAX_LINES]]), MAX_COLOURED_CHARS
    for file in files:
        for hunk in file.hunks:
            sizes = [len(line.text) for line in hunk]
            left -= sum(sizes)
            if left > 0 and 0 < max(sizes, default=0) <= MAX_COLOURED_LINE_CHARS:
                _colour(file.path, hunk)
    return {
        "files": [{"path": file.path, "lines": _rows(file)} for file in files],
        "more_lines": sum(rest.count("\n") + 1 for rest in lines[MAX_LINES:]),
    }


# A live episode is told again at each step, with the same patches.
_remembered = lru_cache(64)(_coloured)


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [... cut ...]"


def _rows(file: _File) -> list[Any]:
    return [(x.sign, x.old, x.new, x.pieces or [("", x.text)]) for hunk in file.hunks for x in hunk]


def _parse(lines: list[str]) -> list[_File]:
    files = [_File()]
    old = new = old_left = new_left = 0
    binary = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        file, sign = files[-1], line[:1] or " "
        # Only a hunk's counts tell a removed `-- comment` from the next file's `--- name`.
        if (old_left > 0 and sign in "- ") or (new_left > 0 and sign in "+ "):
            in_old, in_new = sign != "+", sign != "-"
            file.hunks[-1].append(_Line(sign, line[1:], old if in_old else None, new if in_new else None))
            old, old_left, new, new_left = old + in_old, old_left - in_old, new + in_new, new_left - in_new
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            file.hunks.append([_Line("@", line)])
        elif line.startswith("diff --git "):
            files.append(_File(_path(re.split(r' (?="?b/)', line)[-1])))
            old_left, new_left, binary = 0, 0, False
        elif line.startswith("--- ") and following.startswith("+++ "):
            if file.hunks[1:] or len(files) == 1:
                files.append(_File())
            files[-1].path = _path(line[4:] if following.startswith("+++ /dev/null") else following[4:])
        elif line and not binary and not line.startswith((*_UNSHOWN, "+++ ")):
            binary = line.startswith("GIT binary patch")
            file.hunks[-1].append(_Line("@", line))
    return [file for file in files if file.path or any(file.hunks)]


def _path(name: str) -> str:
    name = name.partition("\t")[0].strip()
    if name.startswith('"'):
        # git writes a name's bytes beyond ASCII in octal.
        raw = re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), name.strip('"').encode())
        name = raw.decode(errors="replace")
    return re.sub(r"^[ab]/", "", name)


def _colour(path: str, hunk: list[_Line]) -> None:
    if not (lexer := _lexer(path.rpartition("/")[2])):
        return
    for side in ("- ", "+ ") if any(line.sign == "-" for line in hunk) else ("+ ",):
        lines = [line for line in hunk if line.sign in side]
        opening = '"""' if path.endswith(".py") and _starts_in_docstring(lines) else ""
        source = "\n".join([opening, *(line.text for line in lines), ""])
        rows: list[Pieces] = [[]]
        for _, kind, text in lexer.get_tokens_unprocessed(source):
            colour = next((name for parent, name in _COLOURS if kind in parent), "")
            for number, part in enumerate(text.split("\n")):
                rows += [[]] * bool(number)
                if rows[-1] and rows[-1][-1][0] == colour:
                    part = rows[-1].pop()[1] + part
                rows[-1].append((colour, part))
        for line, pieces in zip(lines, rows[1:], strict=False):
            if "".join(part for _, part in pieces) == line.text:
                line.pieces = [piece for piece in pieces if piece[1]]


def _starts_in_docstring(lines: list[_Line]) -> bool:
    """A hunk often does, and its code would then be coloured as a string."""
    before = ":" if lines and 1 in (lines[0].old, lines[0].new) else ""
    for text in (line.text.strip() for line in lines):
        if text.count('"""') == 1:
            return not before.endswith(":") if text == '"""' else bool(re.search(r'[^=(, rf]"""$', text))
        before = text or before
    return False


@lru_cache(256)
def _lexer(name: str) -> Any:
    found = find_lexer_class_for_filename(name)
    return found and found()
