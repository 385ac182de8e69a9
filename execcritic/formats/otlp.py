"""An episode's trace, made afterwards from its events."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from execcritic.agent.spans import chat_attributes, chat_outcome
from execcritic.analysis.timeline import Interval, intervals, trace_id
from execcritic.errors import OperationalError
from execcritic.logs import Episode
from execcritic.protocol.names import role_of
from execcritic.protocol.results import result_of
from execcritic.service import tracing

_RESOURCE = tracing.resource("log")
_SCOPE = InstrumentationScope("execcritic")
_WORK = {
    "environment_prepared": "prepare",
    "bundle_gated": "gate",
    "round_checked": "check",
    "episode_judged": "judge",
}

Described = tuple[str, SpanKind, tracing.Attributes]


def spans_of(episode: Episode) -> Iterator[ReadableSpan]:
    """Yields an episode's spans, under the trace id of its live ones. One with no times has none."""
    if not (found := intervals(episode)):
        return
    trace = int(trace_id(episode) or hashlib.sha256(episode.id.encode()).hexdigest()[:32], 16)

    def context(key: str) -> SpanContext:
        span_id = int.from_bytes(hashlib.sha256(f"{episode.id} {key}".encode()).digest()[:8])
        return SpanContext(trace, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

    def span(key: str, parent: str | None, what: Described, parts: list[Interval]) -> ReadableSpan:
        return ReadableSpan(
            name=what[0],
            context=context(key),
            parent=None if parent is None else context(parent),
            resource=_RESOURCE,
            attributes=what[2],
            kind=what[1],
            status=Status(StatusCode.ERROR if "error.type" in what[2] else StatusCode.UNSET),
            start_time=min(part.start_ns for part in parts),
            end_time=max(part.end_ns for part in parts),
            instrumentation_scope=_SCOPE,
        )

    row = result_of(episode.id, episode.state).row()
    facts = {
        f"execcritic.{k}": row[k]
        for k in ("episode_id", "instance_id", "ending", "resolved")
        if row[k] is not None
    }
    yield span(
        "",
        None,
        ("episode", SpanKind.INTERNAL, facts | ({"error.type": row["ending"]} if row["masked"] else {})),
        found,
    )
    for seat in sorted({interval.seat for interval in found} - {""}):
        agent = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": role_of(seat),
            "gen_ai.conversation.id": f"{episode.id}/{seat}",
        }
        own = [interval for interval in found if interval.seat == seat]
        yield span(seat, "", (f"invoke_agent {role_of(seat)}", SpanKind.INTERNAL, agent), own)
    for number, interval in enumerate(found):
        yield span(str(number), interval.seat, _describe(episode, interval), [interval])


def _describe(episode: Episode, interval: Interval) -> Described:
    event, time = interval.event, {tracing.TIME: interval.kind}
    if interval.kind == "model" and (policy := episode.state.seats[interval.seat].policy):
        return (
            f"chat {policy.model}",
            SpanKind.CLIENT,
            {**chat_attributes(policy), **chat_outcome(event.turn_taken)},
        )
    if interval.kind == "queue":
        return (
            f"wait before {event.WhichOneof('kind')}",
            SpanKind.INTERNAL,
            {"messaging.system": "kafka", **time},
        )
    if interval.kind == "idle":
        return "wait for the test", SpanKind.INTERNAL, time
    if event.HasField("turn_executed"):
        tool = next((call.WhichOneof("action") or "" for call in event.turn_executed.calls), "")
        named = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        return f"execute_tool {tool}", SpanKind.INTERNAL, {**named, **time}
    return _WORK[event.WhichOneof("kind") or ""], SpanKind.INTERNAL, time


def as_json(spans: list[ReadableSpan]) -> dict[str, Any]:
    """Encodes a trace as OTLP's JSON, in which, unlike protobuf's, ids are hex and enums are numbers."""
    request = json_format.MessageToDict(encode_spans(spans), use_integers_for_enums=True)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in {"traceId", "spanId", "parentSpanId"} & span.keys():
            span[key] = base64.b64decode(span[key]).hex()
    return request


def send(traces: Iterable[list[ReadableSpan]], url: str) -> int:
    """Posts each trace to an OTLP receiver, and returns how many."""
    exporter, count = OTLPSpanExporter(f"{url.rstrip('/').removesuffix('/v1/traces')}/v1/traces"), 0
    for spans in traces:
        if exporter.export(spans) != SpanExportResult.SUCCESS:
            raise OperationalError(
                f"the receiver took only {count} traces. Check --out and OTEL_EXPORTER_OTLP_HEADERS."
            )
        count += 1
    return count
