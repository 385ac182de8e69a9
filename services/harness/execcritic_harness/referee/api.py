"""The harness's gRPC API: tasks and requests go in, and a run's log comes out."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import grpc
from kafka import TopicPartition

from execcritic.bus.dispatcher import Dispatcher
from execcritic.bus.table import Table
from execcritic.bus.tail import tail
from execcritic.bus.topics import ROLLOUT_TOPICS
from execcritic.errors import OperationalError, as_operational
from execcritic.protocol.names import content_sha256
from execcritic.protocol.presets import apply_preset, check_playable
from execcritic.service import tracing
from execcritic.service.hosting import Host
from execcritic.service.rpc import MAX_BASE_BYTES
from execcritic.v1 import events_pb2 as ev
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import HarnessServiceServicer
from execcritic_harness.environments import snapshots
from execcritic_harness.runs.api import Context, RunApi, require_ids
from execcritic_harness.runs.table import RunTable


class HarnessApi(RunApi, HarnessServiceServicer):
    def __init__(self, host: Host, tasks: Table, runs: RunTable, dispatcher: Dispatcher) -> None:
        super().__init__(host.publisher, tasks, runs)
        self._host = host
        self._dispatcher = dispatcher
        self._registered: set[str] = set()

    async def UploadBase(
        self, request_iterator: AsyncIterator[api.UploadBaseRequest], context: Context
    ) -> api.UploadBaseResponse:
        digest, settings = hashlib.sha256(), self._host.settings
        try:
            settings.home.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=settings.home) as file:
                async for request in request_iterator:
                    digest.update(request.piece)
                    file.write(request.piece)
                    if file.tell() > MAX_BASE_BYTES:
                        reason = f"a Base may have {MAX_BASE_BYTES >> 20} MiB. Use `git` for a larger one."
                        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, reason)
                file.flush()
                await asyncio.to_thread(snapshots.put_base, settings, digest.hexdigest(), Path(file.name))
        except OSError as error:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(as_operational(error)))
        return api.UploadBaseResponse(sha256=digest.hexdigest())

    async def DownloadBase(
        self, request: api.DownloadBaseRequest, context: Context
    ) -> AsyncIterator[api.DownloadBaseResponse]:
        try:
            with snapshots.open_base(self._host.settings, request.sha256) as file:
                while piece := await asyncio.to_thread(file.read, 1 << 20):
                    yield api.DownloadBaseResponse(piece=piece)
        except OperationalError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, str(error))

    async def RegisterTask(
        self, request: api.RegisterTaskRequest, context: Context
    ) -> api.RegisterTaskResponse:
        recipe = request.task.recipe
        if not request.task.instance_id or not (recipe.WhichOneof("base") or recipe.image.name):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a task needs an instance_id and a Base")
        task = content_sha256(request.task)
        answers = content_sha256(request.answers) if request.HasField("answers") else ""
        if answers and answers not in self._registered:
            registered = ev.AnswersRegistered(sha256=answers, answers=request.answers)
            await self._host.publisher.publish(ev.Event(answers_registered=registered))
        if task not in self._registered and task not in self._tasks:
            event = ev.Event(task_registered=ev.TaskRegistered(sha256=task, task=request.task))
            await self._host.publisher.publish(event)
        self._registered |= {task, answers}
        return api.RegisterTaskResponse(task_sha256=task, answers_sha256=answers)

    async def RequestEpisode(
        self, request: api.RequestEpisodeRequest, context: Context
    ) -> api.RequestEpisodeResponse:
        await require_ids(context, request.run_id, request.episode_id)
        try:
            if not request.spec.HasField("rules"):
                apply_preset(request.spec, {})
            check_playable(request.spec)
            await self._tasks.get(request.spec.task_sha256)
        except (ValueError, OperationalError) as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if self._table.registry.was_played(request.run_id, request.episode_id):
            return api.RequestEpisodeResponse()
        event = ev.Event(run_id=request.run_id, episode_id=request.episode_id)
        event.episode_requested.CopyFrom(
            ev.EpisodeRequested(spec=request.spec, past=request.past, allowance=request.allowance)
        )
        with tracing.span("request episode", {"execcritic.episode_id": request.episode_id}):
            await self._host.publisher.publish(event)
        return api.RequestEpisodeResponse()

    async def CancelEpisode(
        self, request: api.CancelEpisodeRequest, context: Context
    ) -> api.CancelEpisodeResponse:
        await require_ids(context, request.run_id, request.episode_id)
        event = ev.Event(run_id=request.run_id, episode_id=request.episode_id)
        event.episode_cancelled.reason = request.reason or "cancelled"
        await self._host.publisher.publish(event)
        return api.CancelEpisodeResponse()

    async def StreamLog(
        self, request: api.StreamLogRequest, context: Context
    ) -> AsyncIterator[api.StreamLogResponse]:
        if not request.every_run:
            await require_ids(context, request.run_id)
        cluster_id, start = self._host.cluster_id, None
        if request.from_beginning or request.cursor.cluster_id == cluster_id:
            given = () if request.from_beginning else request.cursor.positions
            start = {TopicPartition(p.topic, p.partition): p.offset for p in given}
        sent = None
        async with contextlib.aclosing(tail(self._host.settings.kafka, ROLLOUT_TOPICS, start)) as batches:
            async for batch in batches:
                if (batch.resume_at, batch.caught_up) == sent and not batch.events:
                    continue
                sent = (batch.resume_at, batch.caught_up)
                positions = [
                    api.Position(topic=tp.topic, partition=tp.partition, offset=offset)
                    for tp, offset in batch.resume_at.items()
                ]
                yield api.StreamLogResponse(
                    events=[e for e in batch.events if request.every_run or e.run_id == request.run_id],
                    cursor=api.Cursor(cluster_id=cluster_id, positions=positions),
                    caught_up=batch.caught_up,
                )

    async def GetHarnessStatus(
        self, request: api.GetHarnessStatusRequest, context: Context
    ) -> api.GetHarnessStatusResponse:
        return api.GetHarnessStatusResponse(load=self._dispatcher.load())
