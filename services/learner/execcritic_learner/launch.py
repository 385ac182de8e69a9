"""Starts a job's processes and follows its folder. It loads no torch."""

import asyncio
import contextlib
import importlib.util
import json
import os
import shutil
import sys
import uuid
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from execcritic.errors import InputError, OperationalError, require_space
from execcritic.protocol.rewards import RewardSettings
from execcritic.training import TrainSettings
from execcritic.v1.services_pb2 import JobEnded, TrainingJob, WatchJobResponse
from execcritic_learner.folders import JobFolder

JOB_FILE = "job.pb"
ENDED_FILE = ".ended"
RENDEZVOUS_FILE = ".rendezvous"
STOP_SECONDS = 20


def require_torch() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "deepspeed", "peft", "uvicorn"))):
        raise OperationalError('the learner is not installed. In a clone, run `pip install ".[learner]"`.')


def has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


class RunningJob:
    def __init__(self, job: TrainingJob) -> None:
        """Raises InputError for a job that cannot be run."""
        job.train, job.rewards = job.train or "{}", job.rewards or "{}"
        try:
            self._settings = TrainSettings.model_validate_json(job.train)
            RewardSettings.model_validate_json(job.rewards)
        except ValidationError as error:
            raise InputError(f"bad training settings: {error}") from None
        if not (job.method and job.model and job.out and job.role in ("test", "repair", "both")):
            raise InputError("a job needs a method, a model, a folder, and a role of test, repair or both.")
        if not job.sources and (job.method == job.METHOD_SFT or not job.assignments):
            raise InputError("a job needs sources, or for live GRPO, assignments.")
        require_torch()
        self._job = job
        self.folder = JobFolder(Path(job.out))
        require_space(self.folder.path)

    async def start(self, env: Mapping[str, str]) -> None:
        path = self.folder.path
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another job is training in {path}. Stop it, or choose another --out."
            ) from None
        self.folder.rewind()
        (path / JOB_FILE).write_bytes(self._job.SerializeToString())
        (path / ENDED_FILE).unlink(missing_ok=True)
        ranks, cores = self._settings.ranks, len(os.sched_getaffinity(0))
        defaults = {"OMP_NUM_THREADS": str(max(cores // ranks, 1)), "TOKENIZERS_PARALLELISM": "false"}
        defaults |= {} if has_gpu() else {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
        # DeepSpeed looks for ninja on PATH.
        search = f"{Path(sys.executable).parent}{os.pathsep}{env.get('PATH', os.defpath)}"
        (path / RENDEZVOUS_FILE).unlink(missing_ok=True)
        world = {"PATH": search, "WORLD_SIZE": str(ranks), "LOCAL_SIZE": str(ranks)}
        # The ranks meet through a file. On a CPU, DeepSpeed names its shared memory after these two.
        world |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(uuid.uuid4().int % 60_000)}
        with (path / "job.log").open("ab") as log:
            self._processes = [
                await asyncio.create_subprocess_exec(
                    *("setpriv", "--pdeathsig", "KILL", sys.executable, "-m", "execcritic_learner.job", path),
                    env={**defaults, **env, **world, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for rank in range(ranks)
            ]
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
        self._kill()
        await self._ending

    async def _wait(self) -> JobEnded:
        """When one rank ends, the rest would wait for it for ever."""
        waits = [asyncio.create_task(process.wait()) for process in self._processes]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        file = self.folder.path / ENDED_FILE
        await asyncio.wait(waits[:1], timeout=STOP_SECONDS)
        self._kill()
        await asyncio.wait(waits)
        self._lock.release()
        if file.exists():
            return JobEnded.FromString(file.read_bytes())
        codes = [process.returncode for process in self._processes]
        detail = f"the trainer died with {codes}; -9 can mean too little memory. See {file.parent}/job.log."
        return JobEnded(status=3, detail=detail)

    def _kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
