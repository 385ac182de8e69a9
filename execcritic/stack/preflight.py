"""Checks this machine before a stack is started on it."""

import asyncio
import contextlib
import subprocess

from execcritic.bus.topics import HARNESS
from execcritic.errors import InputError, OperationalError
from execcritic.service.entry import BAD_INPUT
from execcritic.settings import Settings
from execcritic.stack import services


async def check_sandbox(settings: Settings) -> None:
    """Has the harness open its sandbox once, and raises the error with which it fails."""
    process = await asyncio.create_subprocess_exec(
        *services.command(HARNESS),
        "check",
        env=services.environment(HARNESS, settings),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    try:
        _, said = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        reason = said.decode(errors="replace").split("Error: ", 1)[-1].strip()
        failure = InputError if process.returncode == BAD_INPUT else OperationalError
        raise failure(reason or f"the check of the sandbox ended with status {process.returncode}.")
