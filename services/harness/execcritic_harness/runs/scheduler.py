"""Does what the runs call for: schedules, requests and cancels episodes, and stops runs.

One replica leads at a time. It keeps no state of its own, so another can take over at any moment.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine, Iterator

from execcritic.bus.publisher import Publisher
from execcritic.errors import OperationalError
from execcritic.runs.schedule import decide
from execcritic.runs.state import Run
from execcritic.service import tracing
from execcritic.v1 import events_pb2 as ev
from execcritic.v1.episodes_pb2 import ENDING_CANCELLED, ENDING_HARNESS_ERROR
from execcritic.v1.runs_pb2 import EPISODE_PHASE_DONE
from execcritic_harness.runs.table import RunTable

CANCEL_SECONDS = 120
"""How long a cancelled episode may stay silent before its run goes on without it."""
LEADERSHIP_SECONDS = 0.5
WRITES_AT_ONCE = 256

Key = tuple[str, str, str | int]
Action = Callable[[], Coroutine[None, None, None]]


class Scheduler:
    def __init__(self, table: RunTable, publisher: Publisher, leads: Callable[[], bool]) -> None:
        self._table = table
        self._publisher = publisher
        self._leads = leads
        self._writes = asyncio.Semaphore(WRITES_AT_ONCE)

    async def run(self) -> None:
        """Keeps one task for each action that is due. An action stays due until its effect is read back."""
        await self._table.ready.wait()
        tasks: dict[Key, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                runs = self._table.registry.active.values() if self._leads() else ()
                due = {key: action for run in runs for key, action in self._due(run)}
                for key in tasks.keys() - due.keys():
                    tasks.pop(key).cancel()
                for key, action in due.items():
                    if key not in tasks:
                        tasks[key] = group.create_task(action())
                await self._next_change()

    async def _next_change(self) -> None:
        position = self._table.position
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEADERSHIP_SECONDS):
                await self._table.until(lambda: self._table.position != position)

    def _due(self, run: Run) -> Iterator[tuple[Key, Action]]:
        if event := decide(run, int(time.time() * 1000)):
            yield ("decide", run.id, run.step), functools.partial(self._publisher.publish, event)
        for name in run.unrequested:
            yield ("request", run.id, name), functools.partial(self._request, run, name)
        for name, reason in run.cancelling.items():
            yield ("cancel", run.id, name), functools.partial(self._cancel, run.id, name, reason)

    async def _request(self, run: Run, name: str) -> None:
        async with self._writes:
            if name not in run.unrequested:
                return
            slot, past = run.unrequested[name]
            request = ev.EpisodeRequested(spec=slot.spec, past=past, allowance=run.attempts[name].allowance)
            try:
                with tracing.span("request episode", {"execcritic.episode_id": name}):
                    await self._publisher.publish(
                        ev.Event(run_id=run.id, episode_id=name, episode_requested=request)
                    )
            except OperationalError as error:  # It is too large, and would be so for the next leader too.
                report = ev.EpisodeReported(ending=ENDING_HARNESS_ERROR, masked=f"harness_error: {error}")
                await self._give_up(run.id, name, report)

    async def _cancel(self, run_id: str, name: str, reason: str) -> None:
        cancelled = ev.EpisodeCancelled(reason=reason)
        await self._publisher.publish(ev.Event(run_id=run_id, episode_id=name, episode_cancelled=cancelled))
        await asyncio.sleep(CANCEL_SECONDS)
        report = ev.EpisodeReported(ending=ENDING_CANCELLED, masked=f"cancelled: {reason}", lost=True)
        await self._give_up(run_id, name, report)

    async def _give_up(self, run_id: str, name: str, report: ev.EpisodeReported) -> None:
        report.phase = EPISODE_PHASE_DONE
        await self._publisher.publish(ev.Event(run_id=run_id, episode_id=name, episode_reported=report))
