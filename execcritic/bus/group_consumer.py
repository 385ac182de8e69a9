"""A consumer group's member, on a thread of its own, so that no episode can hold up its polling."""

import contextlib
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import KafkaError, RetriableError

from execcritic.bus import connection
from execcritic.bus.linger import Linger
from execcritic.bus.offsets import OffsetTracker, Partition
from execcritic.bus.wire import Decoder
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event

COMMIT_SECONDS = 2.0
POLL_MS = 200

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    generation: int
    """Changes when partitions are lost or given. The open episodes are then delivered anew."""
    events: Sequence[Event] = ()
    forgotten: Sequence[str] = ()
    caught_up: bool = False
    """All that was written before this generation began has been delivered."""
    leads: bool = False
    """This member has partition 0, which only one member of a group has."""


class GroupConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        settings: KafkaSettings,
        group: str,
        topics: Sequence[str],
        opens: Callable[[Event], bool],
        deliver: Callable[[Update], None],
    ) -> None:
        self._settings = settings
        self._group = group
        self._topics = topics
        self._opens = opens
        self._deliver = deliver
        self._finished: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._generations = itertools.count(1)
        self._generation = 0
        self._assigned = False

    # These two run on the client's I/O thread, where nothing may block.
    def on_partitions_revoked(self, revoked: object) -> None:
        self._assigned = False
        self._deliver(Update(self.start_over()))

    def on_partitions_assigned(self, assigned: object) -> None:
        self.start_over()
        self._assigned = True

    def start_over(self) -> int:
        """Has the log read again from the committed offsets, and returns the generation that will."""
        self._generation = generation = next(self._generations)
        return generation

    def finish(self, generation: int, episode_id: str) -> None:
        self._finished.put((generation, episode_id))

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        consumer = connection.consumer(
            self._settings,
            group_id=self._group,
            group_instance_id=self._settings.instance_id,
            # The range assignor gives one member the same partition of every topic, so it can join them.
            partition_assignment_strategy=(RangePartitionAssignor,),
            session_timeout_ms=self._settings.session_seconds * 1000,
            heartbeat_interval_ms=self._settings.session_seconds * 1000 // 10,
            # A request for offsets queues behind the fetch that the broker holds open.
            fetch_max_wait_ms=POLL_MS,
        )
        try:
            consumer.subscribe(self._topics, listener=self)
            # A member that joins before it knows the partitions assigns none, and must join again.
            with contextlib.suppress(RetriableError):
                consumer.topics()
            while not self._stopping.is_set():
                connection.poll(consumer, 100)  # What it returns is read again after the seek.
                if self._assigned:
                    try:
                        self._follow(consumer, self._generation)
                    except RetriableError as error:
                        log.warning("Kafka is not answering: %s", error)
                        self.start_over()
        finally:
            consumer.close(timeout_ms=2000)

    def _follow(self, consumer: KafkaConsumer, generation: int) -> None:
        """Reads one assignment from its committed offsets, for as long as it lasts."""
        partitions = list(consumer.assignment())
        ends = consumer.end_offsets(partitions) if partitions else {}
        positions: dict[Partition, int] = {
            tp: consumer.committed(tp, timeout_ms=30_000) or 0 for tp in partitions
        }
        for partition, offset in positions.items():
            consumer.seek(partition, offset)
        log.info("reading partitions %s", sorted({partition.partition for partition in partitions}))
        committed, commit_at = dict(positions), time.monotonic()
        decoder, tracker, pace = Decoder(), OffsetTracker(), Linger()
        leads = any(partition.partition == 0 for partition in partitions)
        wait_ms = 0  # With nothing to read, the first poll would only hold up readiness.

        while not self._stopping.is_set():
            polled, wait_ms = connection.poll(consumer, wait_ms), POLL_MS
            if generation != self._generation:
                return
            now, events = time.monotonic(), []
            for partition, records in polled.items():
                positions[partition] = records[-1].offset + 1
                for received in filter(None, map(decoder.decode, records)):
                    event = received.event
                    tracker.saw(event.episode_id, partition, received.offset, self._opens(event), now)
                    events.append(event)
            caught_up = all(positions[tp] >= end for tp, end in ends.items())
            forgotten: list[str] = []
            if caught_up and now >= commit_at:
                commit_at = now + COMMIT_SECONDS
                while not self._finished.empty():
                    finished_in, episode_id = self._finished.get()
                    if finished_in == generation:
                        tracker.finish(episode_id)
                whole = {tp: decoder.resume_offset(tp, position) for tp, position in positions.items()}
                offsets, forgotten = tracker.advance(whole, now)
                if offsets != committed and self._commit(consumer, offsets):
                    committed = offsets
            self._deliver(Update(generation, events, forgotten, caught_up, leads))
            linger = pace.after(*(event.episode_id for event in events))
            if caught_up and not connection.is_full(polled):
                time.sleep(linger)

    def _commit(self, consumer: KafkaConsumer, offsets: dict[Partition, int]) -> bool:
        """A commit that fails costs only some rereading."""
        try:
            marks = {TopicPartition(*tp): OffsetAndMetadata(offset) for tp, offset in offsets.items()}
            consumer.commit(marks, timeout_ms=5000)
        except KafkaError as error:
            log.warning("could not commit: %s", error)
            return False
        return True
