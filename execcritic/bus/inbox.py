"""What an episode's task is given: its events, and a place among the replica's workers."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from execcritic.v1.events_pb2 import Event


@dataclass
class ReplicaLoad:
    """What a replica's episodes are doing."""

    running: int = 0
    waiting: int = 0
    steps: int = 0
    """Under way, less those that only wait."""
    draining: bool = False


class Inbox:
    """One episode's events in each topic's order, duplicates included."""

    def __init__(self, first: Event, slots: asyncio.Semaphore, load: ReplicaLoad | None = None) -> None:
        self.load = load or ReplicaLoad()
        self.run_id = first.run_id
        self.episode_id = first.episode_id
        self.opened = False
        self.admitted = False
        self.latest_ms = 0
        """When the newest of its events was sent."""
        self._slots = slots
        self._events: list[Event] = []
        self._filled = asyncio.Event()

    def put(self, event: Event) -> None:
        self._events.append(event)
        self.latest_ms = max(self.latest_ms, event.time.ToMilliseconds())
        self._filled.set()

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        self._filled.clear()
        return events

    async def filled(self) -> None:
        await self._filled.wait()

    async def admit(self) -> None:
        """Waits for one of the replica's slots, which the episode keeps until its task ends."""
        self.load.waiting += 1
        try:
            with self.idle():
                await self._slots.acquire()
        finally:
            self.load.waiting -= 1
        self.load.running += 1
        self.admitted = True
        if self.load.draining:
            with self.idle():
                await asyncio.Future()

    def release(self) -> None:
        """Gives the slot back, if the episode holds one."""
        if self.admitted:
            self.admitted = False
            self.load.running -= 1
            self._slots.release()

    @contextlib.contextmanager
    def idle(self) -> Iterator[None]:
        """Marks a step as only waiting, so that a draining replica does not wait for it."""
        self.load.steps -= 1
        try:
            yield
        finally:
            self.load.steps += 1

    def event(self, seat: str = "", step: int = 0) -> Event:
        """Makes an empty event of this episode."""
        return Event(run_id=self.run_id, episode_id=self.episode_id, seat=seat, step=step)
