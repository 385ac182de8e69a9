"""Test commands: one call of a runner, with no shell."""

import re
import shlex
from collections.abc import Mapping

from execcritic.runners.catalog import CATALOG, Profile

MAX_COMMAND_CHARS = 100_000


def runner_of_command(command: str, profiles: Mapping[str, Profile] = CATALOG) -> str | None:
    """Returns the name of the first runner whose pattern a command matches."""
    patterns = ((name, profile.command_pattern) for name, profile in profiles.items())
    return next((name for name, pattern in patterns if pattern and re.search(pattern, command)), None)


def split_command(command: str) -> list[str]:
    """Splits a command into words. Raises ValueError, with a message for the command's author."""
    if len(command) > MAX_COMMAND_CHARS or "\0" in command:
        raise ValueError(f"it holds a NUL or more than {MAX_COMMAND_CHARS:,} characters")
    words = shlex.split(command)
    if not words:
        raise ValueError("it is empty")
    if operator := next((word for word in words if re.fullmatch(r"[|&;]+|\d?[<>].*", word)), None):
        raise ValueError(
            f"it runs with no shell, so {operator!r} has no meaning. Give one call of the runner"
        )
    return words
