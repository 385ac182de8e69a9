"""A sandbox back end that wraps bubblewrap, and appends each job's script to a file.

[sandbox]
backend = "/whole/path/custom_sandbox.py:Logging"
options = { log = "/tmp/jobs.log" }
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self, TextIO

from execcritic.settings import Settings
from execcritic_harness.extend import (
    Bubblewrap,
    BuildRequest,
    Environment,
    Image,
    Outcome,
    Sandbox,
    SandboxJob,
    Workspace,
)


class Logging(Sandbox[Image]):
    image_type = Bubblewrap.image_type

    def __init__(self, inner: Sandbox[Any], log: TextIO) -> None:
        self.inner = inner
        self.log = log
        self.concurrency = inner.concurrency

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        async with Bubblewrap.open(settings) as inner:
            with await asyncio.to_thread(Path(settings.sandbox.options["log"]).open, "a") as log:
                yield cls(inner, log)

    async def build(self, request: BuildRequest) -> Environment:
        return await self.inner.build(request)

    async def holds(self, image: Image) -> bool:
        return await self.inner.holds(image)

    def workspace(self, image: Image) -> Workspace:
        return LoggingWorkspace(self.inner.workspace(image), self.log)


class LoggingWorkspace(Workspace):
    def __init__(self, inner: Workspace, log: TextIO) -> None:
        self.inner = inner
        self.log = log

    async def run(self, job: SandboxJob) -> Outcome:
        print(ascii(job.script), file=self.log, flush=True)
        return await self.inner.run(job)

    async def fingerprint(self) -> str:
        return await self.inner.fingerprint()

    async def close(self) -> None:
        await self.inner.close()
