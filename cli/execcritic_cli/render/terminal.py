"""Everything that reaches the terminal passes through here, so that a model's text stays text."""

import logging

from rich.console import Console
from rich.text import Text

from execcritic.text import printable

out = Console(highlight=False, soft_wrap=True)
err = Console(highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Makes text with no markup, and with its control characters spelt out."""
    return Text(printable(text), style)


def write(text: str) -> None:
    out.print(plain(text), end="")


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style))


def note(text: str, style: str = "dim") -> None:
    err.print(plain(text, style))


class NoteHandler(logging.Handler):
    """Shows the library's log records as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")
