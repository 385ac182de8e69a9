"""A sandbox plug-in: bubblewrap, with each job's script appended to the file in `sandbox.options.log`."""

import asyncio
import contextlib
from pathlib import Path

from execcritic_harness.extend import Bubblewrap, Sandbox, Workspace


class Logging(Sandbox):
    image_type = Bubblewrap.image_type

    def __init__(self, inner, log):
        self.inner = inner
        self.log = log
        self.concurrency = inner.concurrency

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings):
        async with Bubblewrap.open(settings) as inner:
            with await asyncio.to_thread(Path(settings.sandbox.options["log"]).open, "a", 1) as log:
                yield cls(inner, log)

    async def build(self, request):
        return await self.inner.build(request)

    async def holds(self, image):
        return await self.inner.holds(image)

    def workspace(self, image):
        return LoggingWorkspace(self.inner.workspace(image), self.log)


class LoggingWorkspace(Workspace):
    def __init__(self, inner, log):
        self.inner = inner
        self.log = log

    async def run(self, job):
        print(job.script, file=self.log)
        return await self.inner.run(job)

    async def fingerprint(self):
        return await self.inner.fingerprint()

    async def close(self):
        await self.inner.close()
