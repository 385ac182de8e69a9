"""The commands for a harness that stays up."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
