"""Kafka hops in the words of OpenTelemetry's messaging conventions."""

import time

from opentelemetry.trace import SpanKind

from execcritic.bus.topics import topic_of
from execcritic.service import tracing
from execcritic.v1.events_pb2 import Event


def hop_attributes(event: Event, operation: str) -> tracing.Attributes:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic_of(event) or "",
        "messaging.kafka.message.key": event.episode_id,
    }


def note_arrival(event: Event) -> None:
    """Records a span from when the event was sent until now, when work on it begins."""
    attributes = {**hop_attributes(event, "receive"), tracing.TIME: "queue"}
    since = min(event.time.ToNanoseconds(), time.time_ns())
    name = f"receive {topic_of(event)}"
    with tracing.span(name, attributes, parent=event.traceparent, kind=SpanKind.CONSUMER, since_ns=since):
        pass
