"""What a service counts, through OpenTelemetry. `docs/reference/deployment.md` lists the names."""

from collections.abc import Callable

from opentelemetry import metrics

from execcritic.protocol.names import MASKING, ending_name, role_of, verdict_name
from execcritic.protocol.state import State
from execcritic.service import tracing
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import Event
from execcritic.v1.services_pb2 import Load

_METER = metrics.get_meter("execcritic")
_ENDED = _METER.create_counter("execcritic.episodes.ended", description="Episodes that have ended.")
_VERDICTS = _METER.create_counter("execcritic.verdicts", description="Verdicts on repair rounds.")
_TOKENS = _METER.create_counter("execcritic.tokens", description="Tokens of the turns that were run.")
_JUDGEMENTS = _METER.create_counter("execcritic.judgements", description="Episodes that were judged.")
_SKIPPED = _METER.create_counter(
    "execcritic.events.set_aside", description="Records that could not be read or handled."
)


def configure(service: str, prometheus: bool) -> None:
    """Sets up the export of metrics. If none is asked for, counting does nothing."""
    exporter = tracing.otlp_exporter("metrics")
    if not exporter and not prometheus:
        return
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    readers: list[MetricReader] = [PeriodicExportingMetricReader(exporter)] if exporter else []
    readers += [PrometheusMetricReader()] if prometheus else []
    metrics.set_meter_provider(MeterProvider(readers, tracing.resource(service)))
    _SKIPPED.add(0)


def watch(load: Callable[[], Load]) -> None:
    """Reports a replica's load as gauges. `load` is called from other threads."""
    _METER.create_observable_gauge(
        "execcritic.episodes.waiting",
        [lambda _: [metrics.Observation(load().waiting)]],
        description="Episodes that wait for one of this replica's workers.",
    )
    _METER.create_observable_gauge(
        "execcritic.episodes.running",
        [lambda _: [metrics.Observation(load().running)]],
        description="Episodes that hold one of this replica's workers.",
    )


def start_at_zero() -> None:
    """Starts every series at zero, since Prometheus sees no increase in a first sample."""
    for ending in pb.Ending.values()[1:]:
        _count_ending(ending, 0)
    for verdict in pb.Verdict.values()[1:]:
        _VERDICTS.add(0, {"verdict": verdict_name(verdict)})
    for role in ("test", "repair"):
        _count_tokens(role, 0, 0)


def count_step(event: Event, after: State) -> None:
    """Counts a step that this replica made. Call it once the log has shown that the step stands."""
    if event.HasField("episode_ended"):
        _count_ending(event.episode_ended.ending, 1)
    elif event.HasField("turn_executed"):
        usage = event.turn_executed.usage
        _count_tokens(role_of(event.seat), usage.prompt_tokens, usage.completion_tokens)
    elif event.HasField("round_checked") and not event.round_checked.unchanged:
        verdict = after.seats[event.seat].rounds[-1].verdict
        if verdict:
            _VERDICTS.add(1, {"verdict": verdict_name(verdict)})


def count_judgement(masked: bool, count: int = 1) -> None:
    _JUDGEMENTS.add(count, {"masked": str(masked).lower()})


def count_skipped() -> None:
    _SKIPPED.add(1)


def _count_ending(ending: pb.Ending.ValueType, count: int) -> None:
    _ENDED.add(count, {"ending": ending_name(ending), "masked": str(ending in MASKING).lower()})


def _count_tokens(role: str, prompt: int, completion: int) -> None:
    _TOKENS.add(prompt, {"role": role, "kind": "prompt"})
    _TOKENS.add(completion, {"role": role, "kind": "completion"})
