"""Gives each open episode one task and an inbox of its events.

A task starts only once the log has been read to its end, so recovery is nothing special: the inbox
simply begins with the episode's past. After a rebalance the log is read again. An episode that is
still this replica's keeps its task, with its workspace and its calls, and the others are cancelled.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence

from kafka.errors import KafkaError

from execcritic.bus.group_consumer import GroupConsumer, Update
from execcritic.bus.inbox import Inbox, ReplicaLoad
from execcritic.bus.topics import group_of
from execcritic.service import metrics
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event
from execcritic.v1.services_pb2 import Load

ENDINGS_KEPT = 50_000

log = logging.getLogger(__name__)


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
        self.leads = False
        """Whether this replica is the one that does what only one should. For a moment, two may think so."""
        self._loop = asyncio.get_running_loop()
        self._consumer = GroupConsumer(settings, group_of(user), topics, opens, self._deliver)
        self._session_seconds = settings.session_seconds
        self._opens = opens
        self._handle = handle
        self._slots = asyncio.Semaphore(slots)
        self._failed: asyncio.Future[None] = self._loop.create_future()
        self._load = ReplicaLoad()
        self._generation = 0
        self._inboxes: dict[str, Inbox] = {}
        self._unstarted: list[Inbox] = []
        self._carried: dict[str, Inbox] = {}
        """Episodes of an earlier generation, until the log shows whether they are still ours."""
        self._finished: set[str] = set()
        self._endings: OrderedDict[str, int] = OrderedDict()
        """When recent episodes had their last event. A deposed owner's opening can arrive after that."""
        self._tasks: dict[Inbox, asyncio.Task[None]] = {}

    def load(self) -> Load:
        return Load(running=self._load.running, waiting=self._load.waiting)

    async def drain(self, seconds: float) -> None:
        """Begins no more steps, and waits until those under way are in the log."""
        self._load.draining, deadline = True, time.monotonic() + seconds
        while self._load.steps and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        log.info("drained, with %d steps left to the next owner", self._load.steps)

    async def run(self) -> None:
        """Runs until cancelled, or until Kafka fails. Either way the log lets another process go on."""
        following = asyncio.ensure_future(asyncio.to_thread(self._consumer.run))
        self._watch(time.monotonic())
        try:
            done, _ = await asyncio.wait([following, self._failed], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._watching.cancel()
            self._consumer.stop()
            self._begin(generation=2**62)
            self._drop_carried()
            await asyncio.gather(following, *self._tasks.values(), return_exceptions=True)

    def _watch(self, last: float) -> None:
        """Starts over after a pause.

        A process that was frozen may have been replaced, so it acts on nothing that it knew before. This is a
        timer, because an overdue timer runs before any task that wakes with it.
        """
        now = time.monotonic()
        if now - last > self._session_seconds * 0.8:
            log.warning("stood still for %.0f s, so the log is read again", now - last)
            self._begin(self._consumer.start_over())
            self._drop_carried()
        self._watching = self._loop.call_later(self._session_seconds / 20, self._watch, now)

    def _deliver(self, update: Update) -> None:
        self._loop.call_soon_threadsafe(self._apply, update)

    def _apply(self, update: Update) -> None:
        if update.generation < self._generation:
            return
        if update.generation > self._generation:
            self._begin(update.generation)
        self.leads = update.leads
        for event in update.events:
            if event.episode_id not in self._finished:
                self._put(event)
        for name in update.forgotten:
            self._inboxes.pop(name, None)
            self._finished.discard(name)
        if update.caught_up:
            self.ready.set()
            unstarted, self._unstarted = self._unstarted, []
            for inbox in unstarted:
                if inbox.episode_id not in self._finished:
                    self._start(inbox)
            self._drop_carried()

    def _put(self, event: Event) -> None:
        name = event.episode_id
        if name not in self._inboxes:
            self._inboxes[name] = Inbox(event, self._slots, self._load)
        inbox = self._inboxes[name]
        inbox.put(event)
        if not inbox.opened and self._opens(event):
            if event.time.ToMilliseconds() <= self._endings.get(name, -1):
                self._finish(inbox)
            else:
                inbox.opened = True
                self._unstarted.append(inbox)

    def _start(self, inbox: Inbox) -> None:
        if kept := self._carried.pop(inbox.episode_id, None):
            for event in inbox.take():
                kept.put(event)
            self._inboxes[inbox.episode_id] = kept
        else:
            self._tasks[inbox] = asyncio.create_task(self._work(inbox))
            self._tasks[inbox].add_done_callback(lambda _: self._tasks.pop(inbox))

    def _begin(self, generation: int) -> None:
        self._generation, self.leads = generation, False
        self._carried |= {name: inbox for name, inbox in self._inboxes.items() if inbox in self._tasks}
        self._inboxes, self._unstarted, self._finished = {}, [], set()

    def _drop_carried(self) -> None:
        while self._carried:
            if task := self._tasks.get(self._carried.popitem()[1]):
                task.cancel()

    async def _work(self, inbox: Inbox) -> None:
        name = inbox.episode_id
        try:
            await self._handle(inbox)
        except KafkaError as error:
            if not self._failed.done():
                self._failed.set_exception(error)
            return
        except Exception:
            log.exception("skipped episode %s", name)
            metrics.count_skipped()
        finally:
            inbox.release()
        if inbox in (self._inboxes.get(name), self._carried.get(name)):
            self._finish(inbox)

    def _finish(self, inbox: Inbox) -> None:
        name = inbox.episode_id
        self._inboxes.pop(name, None)
        self._carried.pop(name, None)
        self._finished.add(name)
        self._consumer.finish(self._generation, name)
        self._endings[name] = max(inbox.latest_ms, self._endings.pop(name, 0))
        if len(self._endings) > ENDINGS_KEPT:
            self._endings.popitem(last=False)
