"""Where an episode's time went. The viewer, `show` and exported traces all draw on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from execcritic.logs import Episode, Step
from execcritic.v1.events_pb2 import Event

Kind = Literal["model", "sandbox", "queue", "idle"]
"""`queue` is Kafka and the wait for a free worker. `idle` is the repair seat's wait for the test phase."""


@dataclass(frozen=True)
class Interval:
    """A span of one seat's time, spent on one kind of work or waiting."""

    seat: str
    kind: Kind
    start_ns: int
    end_ns: int
    event: Event
    """The event that it leads to."""
    step: int | None


def intervals(episode: Episode) -> list[Interval]:
    """Splits an episode's time into intervals. A seat's have no gaps, and seats run side by side."""
    request = episode.first("episode_requested")
    if not request or not request.HasField("time"):
        return []
    reached = {"": request.time.ToNanoseconds()}

    def until(seat: str, kind: Kind, end: int, event: Event, step: int | None) -> Iterator[Interval]:
        # Machines' clocks differ a little, so nothing may end before what came first.
        if end > (start := reached.get(seat, reached[""])):
            reached[seat] = end
            yield Interval(seat, kind, start, end, event, step)

    def work(kind: Kind, seconds: float, event: Event, step: int | None) -> Iterator[Interval]:
        end = event.time.ToNanoseconds()
        yield from until(event.seat, "queue", end - round(seconds * 1e9), event, step)
        yield from until(event.seat, kind, end, event, step)

    found: list[Interval] = []
    for step in episode.steps:
        event = step.event
        if step.turn and step.turn.episode_id == episode.id:
            found += work("model", step.turn.turn_taken.usage.model_seconds, step.turn, step.number)
        if event.HasField("round_checked"):
            tested = max((reached.get(seat.name, 0) for seat in step.before.test_seats), default=0)
            found += until(event.seat, "idle", tested, event, step.number)
        if event.HasField("episode_ended"):
            reached[""] = max(reached.values())
        found += work("sandbox", _sandbox_seconds(step), event, step.number)
    if judged := episode.first("episode_judged"):
        # A log with no `seconds` does not tell the judge's wait from its work.
        found += work("sandbox", judged.seconds or judged.time.ToNanoseconds() / 1e9, judged, None)
    return found


def _sandbox_seconds(step: Step) -> float:
    event = step.event
    if event.WhichOneof("kind") in ("episode_started", "episode_ended"):
        return 0
    parts = (event.environment_prepared.seconds, event.bundle_gated.seconds, event.round_checked.seconds)
    return event.seconds or max(*parts, event.turn_executed.sandbox_seconds)


def seconds_by_kind(found: list[Interval]) -> dict[str, float]:
    """Sums each kind over the seats, with `wall` for the time from the first to the last."""
    sums = Counter[str]()
    for interval in found:
        sums[interval.kind] += interval.end_ns - interval.start_ns
    sums["wall"] = max((s.end_ns for s in found), default=0) - min((s.start_ns for s in found), default=0)
    return {kind: sums[kind] / 1e9 for kind in ("wall", "model", "sandbox", "queue", "idle")}


def trace_id(episode: Episode) -> str:
    """Returns the id of the episode's OpenTelemetry trace, or nothing if it has none."""
    parents = (event.traceparent for event in episode.events if event.traceparent)
    return next(parents, "00--").split("-")[1]
