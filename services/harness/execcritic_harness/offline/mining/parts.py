"""Parts of Gold. One that the hidden tests reject is a plausible wrong patch."""

from collections.abc import Iterator
from itertools import chain

from execcritic.git import patches
from execcritic_harness.languages.layouts import is_prose

Piece = tuple[bytes, bytes]
"""A file's header, and one of its hunks."""


def parts_of(gold: bytes) -> Iterator[bytes]:
    """Yields the nearest misses first: all but one hunk, all but one file, one file, one hunk.

    Each has all of Gold's prose, so that none is wrong only for the lack of a page.
    """
    prose = b"".join(section for path, section in patches.sections(gold) if is_prose(path))
    pieces: list[Piece] = []
    for path, section in patches.sections(gold):
        header, hunks = patches.split_hunks(section)
        pieces += [] if is_prose(path) else [(header, hunk) for hunk in hunks or [b""]]
    headers = list(dict.fromkeys(header for header, _ in pieces))
    seen = {b"", _joined(pieces)}
    for chosen in chain(
        ([p for p in pieces if p != piece] for piece in pieces),
        ([p for p in pieces if p[0] != header] for header in headers),
        ([p for p in pieces if p[0] == header] for header in headers),
        ([piece] for piece in pieces),
    ):
        if (part := _joined(chosen)) not in seen:
            seen.add(part)
            yield prose + part


def _joined(pieces: list[Piece]) -> bytes:
    files: dict[bytes, list[bytes]] = {}
    for header, hunk in pieces:
        files.setdefault(header, []).append(hunk)
    return b"".join(header + b"".join(hunks) for header, hunks in files.items())
