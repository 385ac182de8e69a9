"""Reading whole topics from a position, outside any consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from kafka import KafkaConsumer, TopicPartition

from execcritic.bus import connection
from execcritic.bus.linger import Linger
from execcritic.bus.wire import Decoder
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event

Offsets = Mapping[TopicPartition, int]


@dataclass(frozen=True)
class Records:
    events: list[Event]
    resume_at: Offsets
    caught_up: bool
    """All that the topics held at the start has been given out."""
    read_to: Offsets = field(default_factory=dict)
    """Past `resume_at` while an event's last chunks are missing."""


async def tail(
    settings: KafkaSettings, topics: Sequence[str], start: Offsets | None
) -> AsyncGenerator[Records]:
    """Batches without end, the first of them empty. None starts at the present, and {} at the beginning."""
    loop = asyncio.get_running_loop()
    thread = ThreadPoolExecutor(1, "tail")  # A consumer is not thread-safe.
    reader = _Reader(settings)
    try:
        yield await loop.run_in_executor(thread, reader.open, topics, start)
        while True:
            yield await loop.run_in_executor(thread, reader.read)
    finally:
        thread.submit(reader.close)
        thread.shutdown(wait=False)


class _Reader:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._decoder = Decoder()
        self._linger = Linger(each_seconds=0.005, most_seconds=0.25)
        self._read_at = 0.0
        self._consumer: KafkaConsumer = None

    def open(self, topics: Sequence[str], start: Offsets | None) -> Records:
        self._consumer = connection.consumer(self._settings)
        partitions = connection.partitions(self._consumer, topics)
        self._consumer.assign(partitions)
        self._ends: Offsets = self._consumer.end_offsets(partitions)
        self._positions = {
            tp: end if start is None else min(start.get(tp, 0), end) for tp, end in self._ends.items()
        }
        for partition, offset in self._positions.items():
            self._consumer.seek(partition, offset)
        return self._batch([])

    def read(self) -> Records:
        time.sleep(max(self._read_at - time.monotonic(), 0))
        events, polled = [], connection.poll(self._consumer, 250)
        for partition, records in polled.items():
            self._positions[partition] = records[-1].offset + 1
            events += [received.event for record in records if (received := self._decoder.decode(record))]
        linger = self._linger.after(*(event.episode_id for event in events))
        self._read_at = 0 if connection.is_full(polled) else time.monotonic() + linger
        return self._batch(events)

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _batch(self, events: list[Event]) -> Records:
        return Records(
            events,
            {tp: self._decoder.resume_offset(tp, position) for tp, position in self._positions.items()},
            all(self._positions[tp] >= end for tp, end in self._ends.items()),
            dict(self._positions),
        )
