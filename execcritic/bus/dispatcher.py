"""Gives each open episode one task and an inbox of its events.

A task starts only once the log has been read to its end, so recovery is nothing special: the inbox
simply begins with the episode's past.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from kafka.errors import KafkaError

from execcritic import metrics
from execcritic.bus.follower import Follower, Update
from execcritic.bus.topics import group_of
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event
from execcritic.v1.services_pb2 import Load

log = logging.getLogger(__name__)


@dataclass
class Shift:
    """What a replica's episodes are doing."""

    running: int = 0
    waiting: int = 0
    steps: int = 0
    """Under way, less those that only wait."""
    draining: bool = False


class Inbox:
    """One episode's events in each topic's order, duplicates included."""

    def __init__(self, first: Event, slots: asyncio.Semaphore, shift: Shift | None = None) -> None:
        self.shift = shift or Shift()
        self.run_id = first.run_id
        self.episode_id = first.episode_id
        self.opened = False
        self.admitted = False
        self._slots = slots
        self._events: list[Event] = []
        self._filled = asyncio.Event()

    def put(self, event: Event) -> None:
        self._events.append(event)
        self._filled.set()

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        self._filled.clear()
        return events

    async def filled(self) -> None:
        await self._filled.wait()

    async def admit(self) -> None:
        """Waits for one of the replica's slots, which the episode keeps until its task ends."""
        self.shift.waiting += 1
        try:
            with self.idle():
                await self._slots.acquire()
        finally:
            self.shift.waiting -= 1
        self.shift.running += 1
        self.admitted = True
        if self.shift.draining:
            with self.idle():
                await asyncio.Future()

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """For a step that only waits, so that a draining replica does not wait for it."""
        self.shift.steps -= 1
        try:
            yield
        finally:
            self.shift.steps += 1

    def event(self, seat: str = "", step: int = 0) -> Event:
        """An empty event of this episode."""
        return Event(run_id=self.run_id, episode_id=self.episode_id, seat=seat, step=step)


class Dispatcher:
    def __init__(
        self,
        settings: KafkaSettings,
        user: str,
        topics: Sequence[str],
        opens: Callable[[Event], bool],
        handle: Callable[[Inbox], Awaitable[None]],
        slots: int,
    ) -> None:
        self.ready = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._follower = Follower(settings, group_of(user), topics, opens, self._deliver)
        self._opens = opens
        self._handle = handle
        self._slots = asyncio.Semaphore(slots)
        self._failed: asyncio.Future[None] = self._loop.create_future()
        self._shift = Shift()
        self._generation = 0
        self._inboxes: dict[str, Inbox] = {}
        self._unstarted: list[Inbox] = []
        self._finished: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def load(self) -> Load:
        return Load(running=self._shift.running, waiting=self._shift.waiting)

    async def drain(self, seconds: float) -> None:
        """Begins no more steps, and waits until those under way are in the log."""
        self._shift.draining, deadline = True, time.monotonic() + seconds
        while self._shift.steps and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        log.info("drained, with %d steps left to the next owner", self._shift.steps)

    async def run(self) -> None:
        """Runs until cancelled, or until Kafka fails. Either way the log lets another process go on."""
        following = asyncio.ensure_future(asyncio.to_thread(self._follower.run))
        try:
            done, _ = await asyncio.wait([following, self._failed], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._follower.stop()
            self._reset(generation=2**62)
            await asyncio.gather(following, *self._tasks, return_exceptions=True)

    def _deliver(self, update: Update) -> None:
        self._loop.call_soon_threadsafe(self._apply, update)

    def _apply(self, update: Update) -> None:
        if update.generation < self._generation:
            return
        if update.generation > self._generation:
            self._reset(update.generation)
        for event in update.events:
            name = event.episode_id
            if name in self._finished:
                continue
            if name not in self._inboxes:
                self._inboxes[name] = Inbox(event, self._slots, self._shift)
            inbox = self._inboxes[name]
            inbox.put(event)
            if not inbox.opened and self._opens(event):
                inbox.opened = True
                self._unstarted.append(inbox)
        for name in update.forgotten:
            self._inboxes.pop(name, None)
            self._finished.discard(name)
        if update.caught_up:
            self.ready.set()
            for inbox in self._unstarted:
                task = asyncio.create_task(self._work(inbox, update.generation))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            self._unstarted = []

    def _reset(self, generation: int) -> None:
        self._generation = generation
        for task in self._tasks:
            task.cancel()
        self._inboxes, self._unstarted, self._finished = {}, [], set()

    async def _work(self, inbox: Inbox, generation: int) -> None:
        try:
            await self._handle(inbox)
        except KafkaError as error:
            if not self._failed.done():
                self._failed.set_exception(error)
            return
        except Exception:
            log.exception("set aside episode %s", inbox.episode_id)
            metrics.count_set_aside()
        finally:
            if inbox.admitted:
                self._shift.running -= 1
                self._slots.release()
        if generation == self._generation:
            del self._inboxes[inbox.episode_id]
            self._finished.add(inbox.episode_id)
            self._follower.finish(generation, inbox.episode_id)
