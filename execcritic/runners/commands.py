"""Test commands: one call of a runner, with no shell."""

import re
import shlex

MAX_COMMAND_CHARS = 100_000

_HINTS = {
    "pytest": r"\bpy\.?test\b",
    "go": r"\bgo test\b",
    "cargo": r"\bcargo (\+\S+ )?test\b",
    "maven": r"\bmvn[wd]?\b",
    "vitest": r"\bvitest\b",
    "jest": r"\bjest\b",
    "ctest": r"\bctest\b",
    "django": r"runtests\.py|manage\.py|django",
    "sympy": r"sympy|bin/test\b",
    "unittest": r"unittest",
}


def runner_of_command(command: str) -> str | None:
    return next((name for name, hint in _HINTS.items() if re.search(hint, command)), None)


def split_command(command: str) -> list[str]:
    """Raises ValueError, with a message for the command's author."""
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
