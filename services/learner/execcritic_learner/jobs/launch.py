"""Starts a job's processes and follows its folder. It loads no torch."""

import asyncio
import contextlib
import importlib.util
import json
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from execcritic.errors import InputError, OperationalError, require_space
from execcritic.files import write_whole
from execcritic.protocol.rewards import RewardSettings
from execcritic.settings import JobSettings
from execcritic.v1.services_pb2 import JobEnded, TrainingJob, WatchJobResponse
from execcritic_learner.jobs.folder import JobFolder
from execcritic_learner.jobs.nodes import Nodes
from execcritic_learner.jobs.ranks import World, kill, spawn
from execcritic_learner.jobs.ranks import has_gpu as has_gpu

JOB_FILE = "job.pb"
ENDED_FILE = ".ended"
RENDEZVOUS_FILE = ".rendezvous"
STOP_SECONDS = 20


def require_torch() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "deepspeed", "peft", "uvicorn"))):
        raise OperationalError('the learner is not installed. In a clone, run `pip install ".[learner]"`.')


class RunningJob:
    def __init__(self, job: TrainingJob, nodes: Nodes | None = None, ranks: int | None = None) -> None:
        """Raises InputError for a job that cannot be run. `ranks` overrides the job's own."""
        job.train, job.rewards = job.train or "{}", job.rewards or "{}"
        try:
            self._settings = JobSettings.model_validate_json(job.train)
            RewardSettings.model_validate_json(job.rewards)
        except ValidationError as error:
            raise InputError(f"bad training settings: {error}") from None
        if not (job.method and job.model and job.out and job.role in ("test", "repair", "both")):
            raise InputError("a job needs a method, a model, a folder, and a role of test, repair or both.")
        if not job.sources and (job.method == job.METHOD_SFT or not job.assignments):
            raise InputError("a job needs sources, or for live GRPO, assignments.")
        require_torch()
        if ranks:
            self._settings = self._settings.model_copy(update={"ranks": ranks})
            job.train = self._settings.model_dump_json()
        self._job, self._nodes = job, nodes
        self.folder = JobFolder(Path(job.out))
        require_space(self.folder.path)

    @property
    def running(self) -> bool:
        return not self._ending.done()

    def is_like(self, other: "RunningJob") -> bool:
        return self._job == other._job

    async def start(self, env: Mapping[str, str]) -> None:
        path = self.folder.path
        self.folder.make()
        self._lock = FileLock(path / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another job is training in {path}. Stop it, or choose another --out."
            ) from None
        self.folder.rewind()
        write_whole(path / JOB_FILE, self._job.SerializeToString())
        (path / ENDED_FILE).unlink(missing_ok=True)
        (path / RENDEZVOUS_FILE).unlink(missing_ok=True)
        world = World(folder=path, ranks=self._settings.ranks, nodes=self._nodes.count if self._nodes else 1)
        self._processes = await spawn(world, 0, env)
        if self._nodes:
            self._nodes.call(world)
        self._ending = asyncio.create_task(self._wait())

    async def watch(self) -> AsyncIterator[WatchJobResponse]:
        told = 0
        while True:
            done = self._ending.done()
            for row in self.folder.rows()[told:]:
                told += 1
                yield WatchJobResponse(step=json.dumps(row))
            if done:
                yield WatchJobResponse(ended=self._ending.result())
                return
            await asyncio.wait([self._ending], timeout=0.5)

    async def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._processes[0].terminate()
        await asyncio.wait([self._ending], timeout=STOP_SECONDS)
        kill(self._processes)
        await self._ending

    async def _wait(self) -> JobEnded:
        """When one rank ends, the rest would wait for it for ever."""
        waits = [asyncio.create_task(process.wait()) for process in self._processes]
        lost = [asyncio.create_task(self._nodes.silent())] if self._nodes else []
        done, _ = await asyncio.wait([*waits, *lost], return_when=asyncio.FIRST_COMPLETED)
        for watcher in lost:
            watcher.cancel()
        file = self.folder.path / ENDED_FILE
        await asyncio.wait(waits[:1], timeout=STOP_SECONDS)
        kill(self._processes)
        await asyncio.wait(waits)
        if self._nodes:
            self._nodes.call(None)
        self._lock.release()
        if file.exists():
            return JobEnded.FromString(file.read_bytes())
        for watcher in done.intersection(lost):
            node = watcher.result()
            detail = (
                f"node {node} is down or lost its ranks. See {file.parent}/job.{node}.log, and start again."
            )
            return JobEnded(status=3, detail=detail)
        codes = [process.returncode for process in self._processes]
        detail = f"the trainer died with {codes}; -9 can mean too little memory. See {file.parent}/job.log."
        return JobEnded(status=3, detail=detail)
