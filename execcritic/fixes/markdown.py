"""Others' text in Markdown. As code it makes no link, image, mention, closing keyword or HTML."""

import re

from execcritic.text import clip, printable


def code(text: str, limit: int = 200) -> str:
    """Quotes text as code, on one line."""
    line = " ".join(clip(printable(text), limit).split())
    ticks = _longer_than_any(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line or not line else f"`{line}`"


def cell(text: str, limit: int = 200) -> str:
    """Quotes text for a table.

    A table splits its rows before it reads code, and parsers differ on a backslash before a bar.
    """
    return re.sub(
        r"\\*\|", lambda found: found[0][:-1] + " " * (len(found[0]) > 1) + "\\|", code(text, limit)
    )


def block(text: str, limit: int, language: str = "text") -> str:
    body = clip(printable(text).strip("\n"), limit)
    fence = _longer_than_any(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def folded(title: str, *parts: str) -> str:
    """Makes a section that opens on a click. `title` is our own text."""
    return "\n\n".join([f"<details><summary>{title}</summary>", *parts, "</details>"])


def _longer_than_any(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
