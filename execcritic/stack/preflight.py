"""Checks this machine before a stack is started on it."""

from execcritic.private import make_own_folders
from execcritic.settings import Settings


async def check_sandbox(settings: Settings) -> None:
    # A client of a cluster runs on any system, so it must not load the sandboxes.
    from execcritic_harness.sandbox.locate import open_sandbox

    make_own_folders(settings)
    async with open_sandbox(settings):
        pass
