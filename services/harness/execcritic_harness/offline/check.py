"""Checks that the harness can start on this machine."""

from execcritic.private import make_own_folders
from execcritic.settings import Settings
from execcritic_harness.runners.registry import Runners
from execcritic_harness.sandbox.locate import open_sandbox


async def check_harness(settings: Settings) -> str:
    """Loads the runners' plug-ins and opens the sandbox. Returns what that showed, or raises."""
    make_own_folders(settings)
    names = ", ".join(Runners(settings.runners).plugins)
    async with open_sandbox(settings) as sandbox:
        return f"{sandbox.checked}; these runners load: {names}" if names else sandbox.checked
