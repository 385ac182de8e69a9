"""A job on several machines, which share a folder. Node 0 calls, and each other node joins and keeps beating.

Ranks can wait for a lost one for days, so node 0 ends the job when a node's beat stops.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from pathlib import Path

from execcritic.files import write_whole
from execcritic.private import make_private
from execcritic_learner.jobs import ranks
from execcritic_learner.jobs.ranks import World

POLL_SECONDS = 1
SILENT_SECONDS = 120

log = logging.getLogger(__name__)


class Nodes:
    def __init__(self, folder: Path, count: int) -> None:
        self.count = count
        self._folder = folder
        make_private(folder)

    def call(self, world: World | None) -> None:
        """None ends the other nodes' ranks."""
        write_whole(self._folder / "call", world.model_dump_json().encode() if world else b"")

    async def silent(self) -> int:
        """Waits for a node that has not joined, or has lost its ranks."""
        heard = {node: (self._read(str(node)), time.monotonic()) for node in range(1, self.count)}
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for node, (last, since) in heard.items():
                if (beat := self._read(str(node))) != last:
                    heard[node] = (beat, time.monotonic())
                elif time.monotonic() - since > SILENT_SECONDS:
                    return node

    async def follow(self, node: int, env: Mapping[str, str]) -> None:
        while True:
            if call := self._read("call"):
                world = World.model_validate_json(call)
                # Ranks that died with an earlier process cannot join again.
                if not self._read(str(node)).startswith(f"{world.start_id} "):
                    await self._join(world, node, env, call)
            await asyncio.sleep(POLL_SECONDS)

    async def _join(self, world: World, node: int, env: Mapping[str, str], call: str) -> None:
        log.info("joining the job in %s", world.folder)
        processes = await ranks.spawn(world, node, env)
        try:
            while True:
                write_whole(self._folder / str(node), f"{world.start_id} {time.time()}".encode())
                await asyncio.sleep(POLL_SECONDS)
                if self._read("call") != call or any(process.returncode for process in processes):
                    return
        finally:
            ranks.kill(processes)

    def _read(self, name: str) -> str:
        # On NFS, a file that has just been replaced can be stale.
        for _ in range(3):
            with contextlib.suppress(OSError):
                return (self._folder / name).read_text()
        return ""
