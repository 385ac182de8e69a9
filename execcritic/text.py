"""Bounds and escapes text for people and models."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def clip(text: str, limit: int) -> str:
    """Keeps at most `limit` characters: the start and the end, with a note in place of the middle."""
    if len(text) <= limit:
        return text
    note = "\n[... cut ...]\n"
    half = (limit - len(note)) // 2
    return text[:half] + note + text[-half:] if half > 0 else text[:limit]


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry and protobuf cannot."""
    return text.encode(errors="replace").decode()


def uncoloured(text: str) -> str:
    return _COLOURS.sub("", text)


def printable(text: str) -> str:
    """Spells out control characters, so that a terminal or a page shows them and does not obey them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
