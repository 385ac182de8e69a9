"""The viewer's web server."""

from collections.abc import Sequence
from pathlib import Path

from execcritic.errors import InputError
from execcritic.settings import Settings


async def serve(folders: Sequence[Path], settings: Settings) -> None:
    raise InputError("this build has no viewer. Use `show`.")
