"""Runs a command's episodes on a harness, and keeps the rollout log. Running it again resumes."""

import asyncio
import contextlib
import hashlib
import itertools
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from execcritic.errors import InputError, OperationalError, require_space
from execcritic.protocol.names import Role
from execcritic.protocol.results import masked
from execcritic.protocol.state import State
from execcritic.rollouts import LogWriter, Rollout
from execcritic.rpc import CHANNEL_OPTIONS
from execcritic.settings import Settings
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import HarnessServiceStub
from execcritic_cli.outputs import write_outputs
from execcritic_cli.plans import Job
from execcritic_cli.progress import Progress
from execcritic_cli.registration import register, registrations
from execcritic_cli.stack.connect import Harness, connect
from execcritic_cli.stack.processes import checking
from execcritic_cli.terminal import note

OUTPUT_SECONDS = 10
OUTAGES_IN_A_ROW = 3
RESUME = "Finished episodes are kept. Run the same command again to resume."


@dataclass(frozen=True)
class Slot:
    """One row of the results. A masked attempt at it is replaced when the command is run again."""

    registration: api.RegisterTaskRequest
    spec: pb.EpisodeSpec
    stem: str

    def attempt(self, log: LogWriter) -> str:
        return next(name for n in itertools.count(1) if not log.was_superseded(name := f"{self.stem}.{n}"))


def run_jobs(jobs: Sequence[Job], out: Path, settings: Settings) -> dict[str, State]:
    """Returns the state of each episode that was asked for, by its id."""
    require_space(out)
    with contextlib.closing(LogWriter(out)) as log:
        slots = list(_slots(jobs, log))
        open_slots = [slot for slot in slots if not _finished(slot, log)]
        if len(open_slots) < len(slots):
            note(f"{len(slots) - len(open_slots)} of {len(slots)} episodes are already finished in {out}")
        try:
            if open_slots:
                asyncio.run(_run(open_slots, log, settings, narrate=len(slots) == 1))
        except BaseException as error:
            error.add_note(RESUME)
            with contextlib.suppress(OSError):
                write_outputs(log, settings.rewards)
            raise
        write_outputs(log, settings.rewards)
        return {name: log.rollouts[name].state for name in (slot.attempt(log) for slot in slots)}


def _slots(jobs: Sequence[Job], log: LogWriter) -> Iterator[Slot]:
    for job, registration in zip(jobs, registrations(jobs, log.folder), strict=True):
        readable = (
            re.sub(r"^[^A-Za-z0-9]+", "", re.sub(r"[^A-Za-z0-9_-]+", "-", job.row.instance_id))[:100]
            or "task"
        )
        for spec in job.specs:
            key = repr((log.run_id, spec.instance_id, spec.label, spec.sample))
            yield Slot(registration, spec, f"{readable}.{hashlib.sha256(key.encode()).hexdigest()[:12]}")


def _finished(slot: Slot, log: LogWriter) -> bool:
    rollout = log.rollouts.get(slot.attempt(log))
    if not rollout or not rollout.complete or masked(rollout.state):
        return False
    before = rollout.state.requested
    assert before
    if changed := [
        f.name for f in before.DESCRIPTOR.fields if getattr(before, f.name) != getattr(slot.spec, f.name)
    ]:
        what = ", ".join(name.removesuffix("_sha256") for name in changed)
        raise InputError(
            f"{log.folder} holds a finished episode of {before.instance_id} with a different {what}. "
            "Use the same inputs to resume, or another --out."
        )
    return True


async def _run(slots: Sequence[Slot], log: LogWriter, settings: Settings, narrate: bool) -> None:
    # Episodes that an earlier command left open go on too, so their agents are needed as well.
    left_open = [r.state.requested for r in log.rollouts.values() if not r.complete and r.state.requested]
    specs = [*(slot.spec for slot in slots), *left_open]
    roles: set[Role] = {"test" for spec in specs if any(s.HasField("policy") for s in spec.tests)}
    roles |= {"repair" for spec in specs if spec.HasField("repair_policy")}
    async with (
        connect(settings, log, roles, any(spec.answers_sha256 for spec in specs)) as harness,
        grpc.aio.insecure_channel(harness.address, CHANNEL_OPTIONS) as channel,
    ):
        try:
            with Progress(len(slots), narrate) as progress:
                await _Follower(channel, harness, log, settings, progress).run(slots)
        except grpc.aio.AioRpcError as error:
            await asyncio.sleep(1)
            harness.check()
            kind = InputError if error.code() == grpc.StatusCode.INVALID_ARGUMENT else OperationalError
            raise kind(f"the harness at {harness.address} failed: {error.details()}") from None


class _Follower:
    def __init__(
        self,
        channel: grpc.aio.Channel,
        harness: Harness,
        log: LogWriter,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._stub = HarnessServiceStub(channel)
        self._harness = harness
        self._log = log
        self._settings = settings
        self._progress = progress
        self._registered: set[tuple[str, str]] = set()
        self._outages = 0

    async def run(self, slots: Sequence[Slot]) -> None:
        log, cluster_before = self._log, self._log.cursor.cluster_id
        stream = self._stub.StreamLog(api.StreamLogRequest(run_id=log.run_id, cursor=log.cursor))
        responses = aiter(stream)
        response = await self._next(responses)
        if response.cursor.cluster_id != cluster_before:
            for name in [name for name, rollout in log.rollouts.items() if not rollout.complete]:
                log.supersede(name)  # The topics that held it are out of reach.
        log.append(response.events, response.cursor)
        while not response.caught_up:
            response = await self._next(responses)
            log.append(response.events, response.cursor)

        # What is already open takes up the first places.
        waiting = deque(sorted(slots, key=lambda slot: slot.attempt(log) not in log.rollouts))
        running: set[str] = set()
        written = time.monotonic()
        while True:
            while waiting and len(running) < self._settings.workers:
                running.add(await self._request(waiting.popleft()))
            if done := [name for name in running if log.rollouts.get(name, Rollout()).complete]:
                running.difference_update(done)
                for name in done:
                    self._finish(name, log.rollouts[name].state, more=bool(waiting))
                if time.monotonic() - written > OUTPUT_SECONDS:
                    write_outputs(log, self._settings.rewards)
                    written = time.monotonic()
            elif not running:
                stream.cancel()
                return
            else:
                self._progress.running({name: log.rollouts.get(name, Rollout()).state for name in running})
                response = await self._next(responses)
                for event in log.append(response.events, response.cursor):
                    self._progress.event(event, log.rollouts[event.episode_id].state)

    async def _next(self, responses: AsyncIterator[api.StreamLogResponse]) -> api.StreamLogResponse:
        return await checking(anext(responses), self._harness.check)

    async def _request(self, slot: Slot) -> str:
        log, name = self._log, slot.attempt(self._log)
        if rollout := log.rollouts.get(name):
            if rollout.state.requested == slot.spec and not masked(rollout.state):
                return name
            if not rollout.state.ended:
                reason = "the command was run again with other settings"
                await self._stub.CancelEpisode(
                    api.CancelEpisodeRequest(run_id=log.run_id, episode_id=name, reason=reason)
                )
            log.supersede(name)
            name = slot.attempt(log)
        if (hashes := (slot.spec.task_sha256, slot.spec.answers_sha256)) not in self._registered:
            await register(self._stub, slot.registration, log.folder)
            self._registered.add(hashes)
        await self._stub.RequestEpisode(
            api.RequestEpisodeRequest(run_id=log.run_id, episode_id=name, spec=slot.spec)
        )
        return name

    def _finish(self, name: str, state: State, more: bool) -> None:
        """A run stops early when what is left would only be masked in the same way."""
        assert state.ended
        self._progress.finished(name, state)
        self._outages = self._outages + 1 if state.ended.ending == pb.ENDING_MODEL_UNAVAILABLE else 0
        if more and (state.ended.ending == pb.ENDING_DISK_FULL or self._outages >= OUTAGES_IN_A_ROW):
            raise OperationalError(state.ended.detail)
