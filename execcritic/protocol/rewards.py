"""Rewards, as pure functions of a group's facts and the settings. None means masked, or no reward."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from pydantic import BaseModel, ConfigDict

from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import CandidateVerdict


class RewardSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    no_valid_test: float = -0.2
    not_base_to_gold: float = 0.0
    base_to_gold: float = 0.2
    accurate: float = 0.5
    perfect: float = 1.0
    accuracy_threshold: float = 0.8
    turn_margin: int = 8
    long_rollout_factor: float = 0.5

    invalid_patch: float = 0.0
    test_fails: float = 0.1
    not_resolved: float = 0.2
    resolved_after_revision: float = 1.0
    resolved_at_round0: float = 1.5


@dataclass(frozen=True)
class TestFacts:
    valid: bool
    fails_on_base: bool
    passes_on_gold: bool
    balanced_accuracy: Fraction | None
    turns: int


@dataclass(frozen=True)
class RepairFacts:
    verdict: pb.Verdict.ValueType
    resolved: bool
    revisions: int


def balanced_accuracy(candidates: Iterable[CandidateVerdict]) -> Fraction | None:
    """None when either class has no candidate that applies."""
    applied = [c for c in candidates if c.verdict in (pb.VERDICT_PASS, pb.VERDICT_FAIL)]
    right = [c.verdict == pb.VERDICT_PASS for c in applied if c.right]
    wrong = [c.verdict == pb.VERDICT_FAIL for c in applied if not c.right]
    if not right or not wrong:
        return None
    return (Fraction(sum(right), len(right)) + Fraction(sum(wrong), len(wrong))) / 2


def test_rewards(group: Sequence[TestFacts | None], settings: RewardSettings) -> list[float | None]:
    """One reward for each rollout of a task. A masked rollout is None in and None out."""
    tiers = [_tier(facts, settings) if facts else None for facts in group]
    shortest: dict[float, int] = {}
    for facts, tier in zip(group, tiers, strict=True):
        if facts and tier is not None:
            shortest[tier] = min(facts.turns, shortest.get(tier, facts.turns))
    return [
        tier * settings.long_rollout_factor
        if facts and tier is not None and tier > 0 and facts.turns > shortest[tier] + settings.turn_margin
        else tier
        for facts, tier in zip(group, tiers, strict=True)
    ]


def _tier(facts: TestFacts, settings: RewardSettings) -> float:
    if not facts.valid:
        return settings.no_valid_test
    if not (facts.fails_on_base and facts.passes_on_gold):
        return settings.not_base_to_gold
    # The float 0.8 is a little more than 4/5, so the threshold is read as the decimal it was typed as.
    threshold = Fraction(str(settings.accuracy_threshold))
    if facts.balanced_accuracy is None or facts.balanced_accuracy < threshold:
        return settings.base_to_gold
    return settings.perfect if facts.balanced_accuracy == 1 else settings.accurate


def repair_reward(facts: RepairFacts | None, settings: RewardSettings) -> float | None:
    if facts is None:
        return None
    if facts.verdict == pb.VERDICT_INVALID:
        return settings.invalid_patch
    if facts.verdict != pb.VERDICT_PASS:
        return settings.test_fails
    if not facts.resolved:
        return settings.not_resolved
    return settings.resolved_after_revision if facts.revisions else settings.resolved_at_round0
