"""Bounding text for people and models."""


def clip(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end, with a note in place of the middle."""
    if len(text) <= limit:
        return text
    note = "\n[... cut ...]\n"
    half = (limit - len(note)) // 2
    return text[:half] + note + text[-half:] if half > 0 else text[:limit]


def encodable(text: str) -> str:
    """JSON can carry lone surrogates, and protobuf cannot."""
    return text.encode(errors="replace").decode()
