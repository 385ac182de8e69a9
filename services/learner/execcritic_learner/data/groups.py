"""Rollouts of one task, and their advantages."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from execcritic.logs import Episode
from execcritic.logs.sequences import Sequence, merge, whole_turns
from execcritic.protocol import results, rewards
from execcritic.protocol.names import REPAIR_SEAT, Role, test_seat
from execcritic.protocol.state import Seat, State
from execcritic.v1.events_pb2 import Event, TurnTaken


@dataclass(frozen=True)
class Trajectory:
    """One role's part in an ended episode."""

    role: Role
    state: State
    turns: list[TurnTaken]

    @classmethod
    def of(cls, role: Role, events: Iterable[Event]) -> "Trajectory":
        episode = Episode("", events)
        seat = seat_of(episode.state, role)
        # A turn that only stops holds no sample.
        return cls(role, episode.state, [t for t in episode.turns(seat.name if seat else "") if not t.stop])

    @property
    def version(self) -> str:
        return self.turns[0].policy_version if self.turns else ""


def seat_of(state: State, role: Role) -> Seat | None:
    """None unless a model played it."""
    seat = state.seats.get(REPAIR_SEAT if role == "repair" else test_seat(0))
    return seat if seat and seat.policy else None


@dataclass
class Group:
    name: str
    role: Role
    rewards: list[float] = field(default_factory=list)
    """Of the rollouts that count."""
    sequences: list[tuple[str, Sequence]] = field(default_factory=list)
    """Each with the version of the policy that sampled it."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Rollouts, by the reason."""

    @property
    def has_signal(self) -> bool:
        return len(set(self.rewards)) > 1


def advantages(given: list[float | None]) -> list[float | None]:
    """A masked rollout has no part in the mean."""
    known = [reward for reward in given if reward is not None]
    return [None if reward is None else reward - sum(known) / len(known) for reward in given]


def make_group(
    name: str, members: list[Trajectory], settings: rewards.RewardSettings, max_tokens: int
) -> Group:
    group = Group(name, members[0].role)
    merged = [merge(whole_turns(turn.tokens for turn in one.turns)) for one in members]
    reasons = [_unusable(one, rows, max_tokens) for one, rows in zip(members, merged, strict=True)]
    if group.role == "test":
        facts = [
            None if why else results.test_facts(one.state) for one, why in zip(members, reasons, strict=True)
        ]
        earned = rewards.test_rewards(facts, settings)
    else:
        earned = [
            None if why else rewards.repair_reward(results.repair_facts(one.state), settings)
            for one, why in zip(members, reasons, strict=True)
        ]
    for one, rows, why, reward, advantage in zip(
        members, merged, reasons, earned, advantages(earned), strict=True
    ):
        if reward is None or advantage is None:
            group.left_out[why or "it has no reward: no answers, or no frozen test"] += 1
            continue
        seat = seat_of(one.state, one.role)
        assert seat and seat.policy
        temperature = seat.policy.temperature if seat.policy.HasField("temperature") else 1.0
        group.rewards.append(reward)
        group.sequences += [
            (one.version, replace(row, advantage=advantage, temperature=temperature)) for row in rows
        ]
    return group


def _unusable(one: Trajectory, rows: list[Sequence], max_tokens: int) -> str:
    seat = seat_of(one.state, one.role)
    if reason := results.masked(one.state):
        return f"masked, {reason[:200]}"
    if not (seat and seat.policy and one.turns):
        return "it has no turns"
    if seat.policy.HasField("temperature") and not seat.policy.temperature:
        return "it was sampled at temperature 0"
    if reason := next((turn.tokens.untrainable for turn in one.turns if turn.tokens.untrainable), ""):
        return reason
    return f"it is longer than {max_tokens} tokens" if any(len(row.ids) > max_tokens for row in rows) else ""
