"""Writing events."""

import asyncio
import contextlib
from concurrent.futures import Future

from kafka.errors import KafkaTimeoutError
from opentelemetry.trace import SpanKind

from execcritic import telemetry
from execcritic.bus import connection, wire
from execcritic.bus.spans import hop_attributes
from execcritic.bus.topics import TOPICS, topic_of
from execcritic.protocol.seals import seal
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event


class Publisher:
    def __init__(self, settings: KafkaSettings, user: str) -> None:
        self._producer = connection.producer(settings)
        # A topic's first send blocks until its metadata comes, which must not happen on the event loop.
        for topic in TOPICS:
            if user in topic.writers:
                self._producer.partitions_for(topic.name)

    async def publish(self, event: Event) -> None:
        """Stamps the event with the time, trace context and hash, and returns once the broker holds it."""
        topic = topic_of(event)
        with telemetry.span(f"send {topic}", hop_attributes(event, "send"), kind=SpanKind.PRODUCER):
            event.time.GetCurrentTime()
            event.traceparent = telemetry.traceparent()
            acknowledgements = []
            for value, headers in wire.encode(seal(event)):
                acknowledged: Future[object] = Future()
                acknowledged.set_running_or_notify_cancel()
                sent = self._producer.send(topic, value, event.episode_id.encode(), headers)
                sent.add_callback(acknowledged.set_result).add_errback(acknowledged.set_exception)
                acknowledgements.append(asyncio.wrap_future(acknowledged))
            await asyncio.gather(*acknowledgements)

    def close(self) -> None:
        # What was never acknowledged is made again by the episode's next owner.
        with contextlib.suppress(KafkaTimeoutError):
            self._producer.close(timeout=2)
