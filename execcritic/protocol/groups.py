"""Reward groups: the rollouts that are scored together and compared with one another."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from execcritic.protocol import results, rewards
from execcritic.protocol.names import REPAIR_SEAT
from execcritic.protocol.state import State


class GroupKey(NamedTuple):
    """Names a group: one seat in all the samples of a task, under one label in one run."""

    run_id: str
    instance_id: str
    label: str
    seat: str

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(frozen=True, slots=True)
class Member:
    """One seat of an ended episode, with the facts that its built-in reward needs."""

    key: GroupKey
    sample: int
    episode_id: str
    facts: rewards.TestFacts | rewards.RepairFacts | None
    """None where there is no built-in reward, as for a task with no answers."""


def group_key(run_id: str, state: State, seat: str) -> GroupKey:
    """Returns the group that a seat of an episode belongs to."""
    return GroupKey(*map(sys.intern, (run_id, state.spec.instance_id, state.spec.label, seat)))


def members_of(run_id: str, episode_id: str, state: State) -> list[Member]:
    """Lists the seats of an ended episode that can earn a reward: no oracle, and none if it is masked."""
    if results.masked(state):
        return []
    facts: dict[str, rewards.TestFacts | rewards.RepairFacts | None] = {
        seat.name: results.test_facts(state, index)
        for index, seat in enumerate(state.test_seats)
        if not state.spec.tests[index].oracle
    }
    if state.repair:
        facts[REPAIR_SEAT] = results.repair_facts(state)
    return [
        Member(group_key(run_id, state, seat), state.spec.sample, episode_id, known)
        for seat, known in facts.items()
    ]


def built_in_rewards(group: Sequence[Member], settings: rewards.RewardSettings) -> list[float | None]:
    """Returns the paper's reward for each member of one group."""
    facts = [member.facts for member in group]
    if any(isinstance(known, rewards.TestFacts) for known in facts):
        return rewards.test_rewards(
            [f if isinstance(f, rewards.TestFacts) else None for f in facts], settings
        )
    return [rewards.repair_reward(f, settings) if isinstance(f, rewards.RepairFacts) else None for f in facts]
