"""The topics that are read whole: tasks and answers by their hash, and the newest policy of each job."""

import asyncio
import contextlib
import time

from kafka import TopicPartition
from kafka.errors import KafkaError

from execcritic.bus import connection
from execcritic.bus.tail import tail
from execcritic.errors import OperationalError
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event


class Table:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._rows: dict[str, Event] = {}
        self._partition = TopicPartition(topic, 0)
        self._position = 0
        self._confirming = asyncio.Lock()
        self._confirmed_at = 0.0
        """All that was written before this time has been read."""
        self._changed = asyncio.Condition()

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    async def follow(self) -> None:
        async for batch in tail(self._settings, [self._topic], {}):
            async with self._changed:
                for event in batch.events:
                    if job := event.policy_published.job:
                        self._rows[job] = event
                    else:
                        self._rows.setdefault(
                            event.task_registered.sha256 or event.answers_registered.sha256, event
                        )
                self._position = batch.read_to[self._partition]
                self._changed.notify_all()

    async def get(self, key: str) -> Event:
        """A row is written before anything names it, but may be read a little later."""
        asked_at = time.monotonic()
        while key not in self._rows:
            if self._confirmed_at > asked_at:
                raise OperationalError(f"{key} is not in `{self._topic}`. Register it first.")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1), self._changed:
                    await self._changed.wait_for(lambda: key in self._rows)
            if key not in self._rows and not self._confirming.locked():
                await self._confirm()
        return self._rows[key]

    async def _confirm(self) -> None:
        """Only Kafka can say that a row is missing, so an outage is never taken for that."""
        async with self._confirming:
            now = time.monotonic()
            with contextlib.suppress(KafkaError):
                end = await asyncio.to_thread(self._end)
                async with self._changed:
                    await self._changed.wait_for(lambda: self._position >= end)
                self._confirmed_at = now

    def _end(self) -> int:
        with contextlib.closing(connection.consumer(self._settings)) as consumer:
            return int(consumer.end_offsets([self._partition])[self._partition])
