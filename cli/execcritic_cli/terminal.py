"""Everything that reaches the terminal passes through here, so that a model's text stays text."""

import re

from rich.console import Console
from rich.text import Text

out = Console(highlight=False, soft_wrap=True)
err = Console(highlight=False, soft_wrap=True, stderr=True)

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str, style: str = "") -> Text:
    """With no markup, and with control characters spelt out."""
    return Text(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")), style)


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style))


def note(text: str, style: str = "dim") -> None:
    err.print(plain(text, style))
