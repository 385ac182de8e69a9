"""Writing events."""

import asyncio
from concurrent.futures import Future

from opentelemetry.trace import SpanKind

from execcritic import telemetry
from execcritic.bus import connection, wire
from execcritic.bus.topics import TOPICS, topic_of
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
        """Stamps the event with the time and trace context, and returns once the broker holds all of it."""
        topic = topic_of(event)
        attributes = {
            "messaging.system": "kafka",
            "messaging.operation.name": "send",
            "messaging.destination.name": topic or "",
            "messaging.kafka.message.key": event.episode_id,
        }
        with telemetry.span(f"send {topic}", attributes, kind=SpanKind.PRODUCER):
            event.time.GetCurrentTime()
            event.traceparent = telemetry.traceparent()
            acknowledgements = []
            for value, headers in wire.encode(event):
                acknowledged: Future[object] = Future()
                acknowledged.set_running_or_notify_cancel()
                sent = self._producer.send(topic, value, event.episode_id.encode(), headers)
                sent.add_callback(acknowledged.set_result).add_errback(acknowledged.set_exception)
                acknowledgements.append(asyncio.wrap_future(acknowledged))
            await asyncio.gather(*acknowledgements)

    def close(self) -> None:
        self._producer.close(timeout=2)
