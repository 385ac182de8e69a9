"""The learner. Its API starts, watches and stops jobs, each in processes of its own."""

import asyncio
import contextlib
import functools
import os
import uuid
from collections.abc import AsyncIterator
from typing import Any

import grpc

from execcritic.bus.topics import LEARNER
from execcritic.errors import InputError, OperationalError
from execcritic.service import hosting
from execcritic.settings import Settings, as_environment
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import LearnerServiceServicer, add_LearnerServiceServicer_to_server
from execcritic_learner.jobs.launch import RunningJob
from execcritic_learner.jobs.nodes import Nodes

Context = grpc.aio.ServicerContext[Any, Any]


def serve(settings: Settings) -> None:
    own = settings.learner
    if (
        (own.node or 0) >= own.nodes
        or settings.train.ranks % own.nodes
        or (own.nodes > 1 and own.node is None)
    ):
        raise InputError(
            f"learner.nodes is {own.nodes}. Number each in learner.node, and make train.ranks a multiple."
        )
    hosting.serve(LEARNER, settings, _build)


async def _build(host: hosting.Host, resources: contextlib.AsyncExitStack) -> hosting.Service:
    learner, node = Learner(host.settings), host.settings.learner.node
    if node:
        return hosting.Service(
            "execcritic.v1.LearnerService", None, [functools.partial(learner.follow, node)]
        )
    resources.push_async_callback(learner.stop_all)
    add_LearnerServiceServicer_to_server(learner, host.server)
    return hosting.Service("execcritic.v1.LearnerService", None)


class Learner(LearnerServiceServicer):
    def __init__(self, settings: Settings) -> None:
        self._env = {**os.environ, **as_environment(settings, set(Settings.model_fields))}
        self._jobs: dict[str, RunningJob] = {}
        self._starting = asyncio.Lock()
        own = settings.learner
        self._ranks = None if own.node is None else settings.train.ranks
        self._nodes = Nodes(settings.home / "nodes", own.nodes) if own.nodes > 1 else None
        if self._nodes and not own.node:
            self._nodes.call(None)

    async def follow(self, node: int) -> None:
        assert self._nodes
        await self._nodes.follow(node, self._env)

    async def StartJob(self, request: api.StartJobRequest, context: Context) -> api.StartJobResponse:
        try:
            async with self._starting:
                job_id = await self._start(RunningJob(request.job, self._nodes, self._ranks))
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (OperationalError, OSError) as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return api.StartJobResponse(job_id=job_id)

    async def WatchJob(
        self, request: api.WatchJobRequest, context: Context
    ) -> AsyncIterator[api.WatchJobResponse]:
        async for news in (await self._job(request.job_id, context)).watch():
            yield news

    async def StopJob(self, request: api.StopJobRequest, context: Context) -> api.StopJobResponse:
        await (await self._job(request.job_id, context)).stop()
        return api.StopJobResponse()

    async def stop_all(self) -> None:
        await asyncio.gather(*(job.stop() for job in self._jobs.values()))

    async def _start(self, job: RunningJob) -> str:
        """A job that is already running is found, so that a client that lost its connection can go on."""
        for job_id, other in self._jobs.items():
            if other.running and other.is_like(job):
                return job_id
            if other.running and self._nodes:
                raise OperationalError(
                    f"the nodes are training in {other.folder.path}. Wait, or stop that job."
                )
        await job.start(self._env)
        self._jobs[job_id := uuid.uuid4().hex] = job
        return job_id

    async def _job(self, job_id: str, context: Context) -> RunningJob:
        if job_id not in self._jobs:
            await context.abort(
                grpc.StatusCode.NOT_FOUND, "there is no such job. Start it again to resume it."
            )
        return self._jobs[job_id]
