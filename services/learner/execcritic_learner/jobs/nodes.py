"""Tells a learner's other nodes which job to join, through a folder that they all share."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path

from execcritic.files import write_whole
from execcritic.private import make_private
from execcritic_learner.jobs.launch import LaunchSpec

POLL_SECONDS = 1

log = logging.getLogger(__name__)


class Nodes:
    def __init__(self, folder: Path, count: int) -> None:
        self.count = count
        self._file = folder / "launch.json"
        make_private(folder)

    def announce(self, launch: LaunchSpec | None) -> None:
        """Has the other nodes join a launch, or with None leave the one that they are in."""
        write_whole(self._file, launch.model_dump_json().encode() if launch else b"")

    async def follow(self, node: int, env: Mapping[str, str]) -> None:
        """Joins each launch once. Ranks that died with an earlier process cannot join theirs again."""
        while True:
            launch = self._announced()
            if launch and launch.scratch.exists() and not launch.has_joined(node):
                log.info("joining the job in %s", launch.folder)
                torchrun = await launch.spawn(node, env)
                try:
                    while self._announced() == launch:  # noqa: ASYNC110 (another machine writes it)
                        await asyncio.sleep(POLL_SECONDS)
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        torchrun.kill()
            await asyncio.sleep(POLL_SECONDS)

    def _announced(self) -> LaunchSpec | None:
        # On NFS, a file that has just been replaced can be stale.
        for _ in range(3):
            with contextlib.suppress(OSError):
                text = self._file.read_text()
                return LaunchSpec.model_validate_json(text) if text else None
        return None
