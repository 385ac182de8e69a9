"""Asks a harness for a run's episodes, a few at a time or all at once."""

import asyncio
import functools
import hashlib
import itertools
import logging
import re
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from execcritic.client.connect import Harness
from execcritic.client.stream import Feed, with_retries
from execcritic.client.upload import register_all
from execcritic.errors import OperationalError
from execcritic.logs.outputs import write_outputs
from execcritic.logs.store import LogWriter, Rollout
from execcritic.protocol.names import readable
from execcritic.protocol.results import masked
from execcritic.protocol.state import State
from execcritic.runs.budget import BudgetAllocator
from execcritic.service.rpc import CALLS_AT_ONCE, call_each
from execcritic.settings import Settings
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import services_pb2 as api
from execcritic.v1.events_pb2 import Event
from execcritic_cli.render.progress import Progress

logger = logging.getLogger(__name__)

OUTPUT_SECONDS = 10
OUTAGES_IN_A_ROW = 3
CANCEL_SECONDS = 60


@dataclass(frozen=True)
class Slot:
    """One row of the results. A masked attempt at it is replaced when the command is run again."""

    registration: api.RegisterTaskRequest
    spec: pb.EpisodeSpec
    stem: str
    past: Sequence[Event] = ()
    earlier_task: str = ""
    """The hash of the same task on an earlier snapshot. An attempt that was made on that one stands."""

    def asked_as(self, requested: pb.EpisodeSpec) -> pb.EpisodeSpec:
        """Gives its spec as an earlier attempt must have it in order to stand."""
        if requested.task_sha256 != self.earlier_task:
            return self.spec
        (spec := pb.EpisodeSpec()).CopyFrom(self.spec)
        spec.task_sha256 = self.earlier_task
        return spec

    def accepts(self, state: State) -> bool:
        return bool(
            state.requested and state.requested == self.asked_as(state.requested) and not masked(state)
        )

    def attempt(self, log: LogWriter) -> str:
        return next(name for n in itertools.count(1) if not log.was_superseded(name := f"{self.stem}.{n}"))


def stem_of(spec: pb.EpisodeSpec, log: LogWriter) -> str:
    key = (log.run_id, spec.instance_id, spec.label, spec.sample, *filter(None, [spec.forked_from]))
    return f"{readable(spec.instance_id)}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"


def other_attempt(episode_id: str, offset: int) -> str:
    """The id of an earlier or later attempt at the same slot. Empty for an id that no slot made."""
    match = re.fullmatch(r"(.+\.[0-9a-f]{12})\.([0-9]+)", episode_id)
    return f"{match[1]}.{int(match[2]) + offset}" if match else ""


class Driver:
    def __init__(
        self, harness: Harness, log: LogWriter, settings: Settings, allocator: BudgetAllocator
    ) -> None:
        self._harness = harness
        self._log = log
        self._settings = settings
        self._allocator = allocator
        self._feed = Feed(harness, log)
        self._registered: set[tuple[str, str]] = set()
        self._changed: set[str] = set()
        """Episodes that may have finished."""
        self._outages = 0

    def close(self) -> None:
        self._feed.close()

    async def submit(self, slots: Sequence[Slot]) -> None:
        waiting = await self._begin(slots)
        while waiting:
            await self._request(waiting, places=len(waiting))
        await self._feed.catch_up()

    async def follow(self, slots: Sequence[Slot], progress: Progress) -> None:
        log, workers, waiting = self._log, self._settings.workers, await self._begin(slots)
        running: set[str] = set()
        write_at, unaffordable = time.monotonic() + OUTPUT_SECONDS, 0
        while waiting or running:
            while waiting and len(running) < workers:
                names = await self._request(waiting, places=min(workers - len(running), len(waiting)))
                running.update(names)
                self._changed.update(names)
            # An episode that an earlier command left open gives back what it leaves, too.
            for name in filter(log.rollouts.__contains__, self._changed - running):
                self._allocator.account(name, log.rollouts[name].state)
            done = [name for name in self._changed & running if log.rollouts.get(name, Rollout()).complete]
            self._changed.clear()
            for name in done:
                running.remove(name)
                progress.finished(name, state := log.rollouts[name].state)
                self._allocator.account(name, state)
                self._stop_if_hopeless(state, more=bool(waiting))
                if state.ended and state.ended.ending == pb.ENDING_BUDGET_SPENT:
                    unaffordable, waiting = unaffordable + len(waiting), deque()
            if done and (started := time.monotonic()) > write_at:
                write_outputs(log, self._settings.rewards)
                write_at = started + max(OUTPUT_SECONDS, 20 * (time.monotonic() - started))
            if not done:
                progress.running(log.rollouts.get(name, Rollout()).state for name in running)
                events = await self._feed.read()
                states = {name: log.rollouts[name].state for name in {event.episode_id for event in events}}
                self._changed.update(states)
                for event in events:
                    progress.event(event, states[event.episode_id])
        if unaffordable:
            raise OperationalError(
                f"the budget is spent, and {unaffordable} episodes were not run. Raise it."
            )

    async def _begin(self, slots: Sequence[Slot]) -> deque[Slot]:
        log = self._log
        await self._feed.catch_up()
        for number, rollout in enumerate(log.superseded()):
            self._allocator.settle(f"/{number}", rollout.state)
        opened = {}
        for name, rollout in log.rollouts.items():
            self._allocator.account(name, rollout.state)
            if rollout.state.requested and not rollout.state.ended:
                opened[name] = rollout.state
        # Their shares come back before any new one is given.
        outdated = [name for s in slots if (name := s.attempt(log)) in opened and not s.accepts(opened[name])]
        await self._cancel(outdated, "the command was run again with other settings")
        if unbounded := [
            n for n, state in opened.items() if n not in outdated and not self._allocator.bounds(state)
        ]:
            logger.warning(f"{len(unbounded)} open episodes could pass this budget, so they are cancelled.")
            await self._cancel(unbounded, "the command was run again with a lower budget")
        # What is already open takes up the first places.
        return deque(sorted(slots, key=lambda slot: slot.attempt(log) not in log.rollouts))

    async def _request(self, waiting: deque[Slot], places: int) -> list[str]:
        """Takes slots for some of the places that are free, and returns their episodes' ids."""
        log, stub = self._log, self._harness.stub
        slots = [waiting.popleft() for _ in range(min(places, CALLS_AT_ONCE))]
        names = [self._vacate(slot) for slot in slots]
        new = {name: slot for name, slot in zip(names, slots, strict=True) if name not in log.rollouts}
        tasks = {(s.spec.task_sha256, s.spec.answers_sha256): s.registration for s in new.values()}
        unknown = [task for hashes, task in tasks.items() if hashes not in self._registered]
        await with_retries(lambda: register_all(stub, unknown, log.folder), self._harness)
        self._registered.update(tasks)
        requests = [
            api.RequestEpisodeRequest(
                run_id=log.run_id,
                episode_id=name,
                spec=new[name].spec,
                past=new[name].past,
                allowance=self._allocator.grant(name, new[name].spec, among=places - taken),
            )
            for taken, name in enumerate(names)
            if name in new
        ]
        tries = itertools.count()

        async def ask() -> None:
            # A request whose answer was lost may have been played since, and must not open a second time.
            if next(tries):
                await self._feed.catch_up()
                self._changed.update(log.rollouts)
            await call_each(stub.RequestEpisode, [r for r in requests if r.episode_id not in log.rollouts])

        await with_retries(ask, self._harness)
        return names

    async def _cancel(self, names: Sequence[str], reason: str) -> None:
        """Ends open episodes, and waits to learn what they spent."""
        log, stub = self._log, self._harness.stub
        requests = [api.CancelEpisodeRequest(run_id=log.run_id, episode_id=n, reason=reason) for n in names]
        await with_retries(functools.partial(call_each, stub.CancelEpisode, requests), self._harness)
        pending = set(names)
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                while pending:
                    for name in {event.episode_id for event in await self._feed.read()}:
                        self._allocator.account(name, state := log.rollouts[name].state)
                        pending -= {name} if state.ended else set()
        except TimeoutError:
            # A harness that has set an episode aside neither plays nor ends it.
            await self._feed.catch_up()
        for name in names:
            self._allocator.settle(name, log.rollouts[name].state)
            if not log.rollouts[name].state.ended:
                log.supersede(name)

    def _vacate(self, slot: Slot) -> str:
        """Supersedes an attempt that will not do, and returns the id of the one that stands or is next."""
        log = self._log
        if (rollout := log.rollouts.get(name := slot.attempt(log))) and not slot.accepts(rollout.state):
            self._allocator.settle(name, rollout.state)
            log.supersede(name)
        return slot.attempt(log)

    def _stop_if_hopeless(self, state: State, more: bool) -> None:
        """A run stops early when what is left would only be masked in the same way."""
        assert state.ended
        self._outages = self._outages + 1 if state.ended.ending == pb.ENDING_MODEL_UNAVAILABLE else 0
        if more and (state.ended.ending == pb.ENDING_DISK_FULL or self._outages >= OUTAGES_IN_A_ROW):
            raise OperationalError(state.ended.detail)
