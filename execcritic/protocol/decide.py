"""The harness's next moves, as a pure function of state."""

from dataclasses import dataclass
from enum import Enum, auto

from execcritic.protocol.fold import due_ending
from execcritic.protocol.names import MASKING, REPAIR_SEAT
from execcritic.protocol.state import Seat, State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev


class Do(Enum):
    START = auto()
    PREPARE = auto()
    ASK = auto()
    """Send the seat its observation, and wait for its turn."""
    AWAIT_ORACLE = auto()
    EXECUTE = auto()
    GATE = auto()
    CHECK = auto()
    END = auto()
    INHERIT = auto()
    """Copy the step from the episode that this one is a fork of."""


@dataclass(frozen=True)
class Move:
    do: Do
    seat: str
    step: int
    """The step that this move's event will take."""


def decide(state: State) -> list[Move]:
    """Returns at most one move for each seat. They may be made side by side."""
    if state.ended:
        return []
    if not state.started:
        return [Move(Do.START, "", state.step)] if state.requested else []
    if ending(state):
        return [Move(Do.END, "", state.step)]
    if not state.environment:
        return [Move(Do.PREPARE, "", state.step)]
    return [Move(do, seat.name, seat.step) for seat in state.seats.values() if (do := _next(state, seat))]


def ending(state: State) -> ev.EpisodeEnded | None:
    """Says how the episode must end now, if it must."""
    if due := due_ending(state):
        return due
    if state.cancelled:
        return ev.EpisodeEnded(ending=pb.ENDING_CANCELLED, detail=state.cancelled.reason)
    if unknown := next((policy.follow for policy in followers(state.spec) if not policy.version), None):
        return ev.EpisodeEnded(
            ending=pb.ENDING_MODEL_UNAVAILABLE, detail=f"no policy of {unknown} is published"
        )
    if state.oracle and state.oracle.error:
        return ev.EpisodeEnded(ending=pb.ENDING_HARNESS_ERROR, detail=state.oracle.error)
    return None


def followers(spec: pb.EpisodeSpec) -> list[pb.Policy]:
    """Returns the policies that are the newest of a training job."""
    return [policy for policy in (spec.repair_policy, *(s.policy for s in spec.tests)) if policy.follow]


def awaits_judgement(state: State) -> bool:
    masked = state.ended and state.ended.ending in MASKING
    return bool(state.spec.answers_sha256) and state.judged is None and not masked


def _next(state: State, seat: Seat) -> Do | None:
    if seat.ending:
        return None
    if seat.due and seat.name == REPAIR_SEAT and not state.test_phase_over:
        return None
    if (seat.name, seat.step) in state.past_steps:
        return Do.INHERIT
    if not seat.due:
        return Do.EXECUTE if (seat.name, seat.turns) in state.turns else Do.ASK
    if seat.name == REPAIR_SEAT:
        return Do.CHECK
    return Do.AWAIT_ORACLE if seat.source and seat.source.oracle and not state.oracle else Do.GATE
