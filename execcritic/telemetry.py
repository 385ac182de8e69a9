"""OpenTelemetry spans. Context travels in the events, so one episode is one trace across services."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_PROPAGATOR = TraceContextTextMapPropagator()
_TRACER = trace.get_tracer("execcritic")


def configure(service: str) -> None:
    """Spans always get ids, for the events. They are exported only if an OTLP endpoint is set."""
    name = os.environ.get("OTEL_SERVICE_NAME", f"execcritic-{service}")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def span(
    name: str,
    attributes: Mapping[str, str | int] | None = None,
    *,
    parent: str = "",
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> AbstractContextManager[trace.Span]:
    """A span under `parent`, which is an event's traceparent, or else under the current span."""
    context = _PROPAGATOR.extract({"traceparent": parent}) if parent else None
    # An exception's text can quote a prompt or a test, so spans get neither.
    return _TRACER.start_as_current_span(
        name, context, kind, attributes, record_exception=False, set_status_on_exception=False
    )


def traceparent() -> str:
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    return carrier.get("traceparent", "")
