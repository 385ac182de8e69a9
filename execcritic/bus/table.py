"""Reads the topics that have one partition, and that every reader holds whole."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from kafka import TopicPartition
from kafka.errors import KafkaError

from execcritic.bus import connection
from execcritic.bus.tail import tail
from execcritic.errors import OperationalError
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event


class TableReader:
    """Gives each of a topic's events to `apply`, from the first."""

    def __init__(self, settings: KafkaSettings, topic: str, apply: Callable[[Event], None]) -> None:
        self.ready = asyncio.Event()
        """All that the topic held at the start has been read."""
        self.position = 0
        self._settings = settings
        self._partition = TopicPartition(topic, 0)
        self._apply = apply
        self._confirming = asyncio.Lock()
        self._confirmed_at = 0.0
        """All that was written before this time has been read."""
        self._changed = asyncio.Event()

    async def follow(self) -> None:
        async for batch in tail(self._settings, [self._partition.topic], {}):
            for event in batch.events:
                self._apply(event)
            if batch.caught_up:
                self.ready.set()
            if batch.read_to[self._partition] != self.position:
                self.position = batch.read_to[self._partition]
                changed, self._changed = self._changed, asyncio.Event()
                changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def comes_true(self, condition: Callable[[], object]) -> bool:
        """Says whether the condition holds once all that has been written so far is read."""
        asked_at = time.monotonic()
        while not condition():
            if self._confirmed_at > asked_at:
                return False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.until(condition)
            if not condition() and not self._confirming.locked():
                await self._confirm()
        return True

    async def _confirm(self) -> None:
        """Reads up to the topic's end. Only Kafka can say where that is, so an outage confirms nothing."""
        async with self._confirming:
            now = time.monotonic()
            with contextlib.suppress(KafkaError):
                end = await asyncio.to_thread(self._end)
                await self.until(lambda: self.position >= end)
                self._confirmed_at = now

    def _end(self) -> int:
        with contextlib.closing(connection.consumer(self._settings)) as consumer:
            return int(consumer.end_offsets([self._partition])[self._partition])


class Table(TableReader):
    """Holds tasks or answers by their hash, or the newest policy of each job."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        super().__init__(settings, topic, self._put)
        self._rows: dict[str, Event] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    async def get(self, key: str) -> Event:
        """Returns a row. It is written before anything names it, but may be read a little later."""
        if not await self.comes_true(lambda: key in self._rows):
            raise OperationalError(f"{key} is not in `{self._partition.topic}`. Register it first.")
        return self._rows[key]

    def _put(self, event: Event) -> None:
        if job := event.policy_published.job:
            self._rows[job] = event
        else:
            self._rows.setdefault(event.task_registered.sha256 or event.answers_registered.sha256, event)
