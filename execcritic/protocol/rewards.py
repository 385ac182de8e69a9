"""The built-in rewards, as pure functions of a group's facts and the settings. None means no reward."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_serializer
from pydantic.json_schema import SkipJsonSchema

from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import CandidateVerdict


class RewardSettings(BaseModel):
    """The reward for each outcome, with the paper's values as defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    no_valid_test: float = -0.2
    """The test agent made no valid submission."""
    not_base_to_gold: float = 0.0
    """Its test did not freeze, or does not pass on Gold."""
    base_to_gold: float = 0.2
    """Its test fails on Base and passes on Gold, with a balanced accuracy under the threshold, or none."""
    accurate: float = 0.5
    """The same, with a balanced accuracy of at least the threshold."""
    perfect: float = 1.0
    """The same, with a balanced accuracy of 1."""
    accuracy_threshold: float = 0.8
    """The balanced accuracy from which a test earns `accurate`."""
    turn_margin: int = 8
    """A test rollout is long if it has over this many turns more than its group's shortest of that reward."""
    long_rollout_factor: float = 0.5
    """What a long test rollout's reward is multiplied by, if it is positive (a length penalty)."""

    invalid_patch: float = 0.0
    """The repair agent's last patch is INVALID."""
    test_fails: float = 0.1
    """Its last patch fails the frozen test, or is flagged."""
    not_resolved: float = 0.2
    """Its last patch passes the frozen test, but not the hidden tests."""
    resolved_after_revision: float = 1.0
    """It resolved the task in a revision."""
    resolved_at_round0: float = 1.5
    """It resolved the task with its first patch."""

    # A training job stores the dump of these settings, so the field is in it only when it is set.
    function: str | SkipJsonSchema[Callable[..., Any]] | None = Field(
        None, exclude_if=lambda named: not named
    )
    """Your own reward function, as `package.module:name` or `/whole/path/file.py:name`. From Python, it may
    also be the function itself."""

    @field_serializer("function", when_used="json-unless-none")
    def _dump_function(self, function: str | Callable[..., Any]) -> str:
        return function_path(function)


def function_path(function: str | Callable[..., Any]) -> str:
    """Returns the path by which a message, or another process, names a reward function."""
    if isinstance(function, str):
        return function
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


@dataclass(frozen=True, slots=True)
class TestFacts:
    """What a test rollout's reward depends on."""

    valid: bool
    fails_on_base: bool
    passes_on_gold: bool
    balanced_accuracy: Fraction | None
    turns: int


@dataclass(frozen=True, slots=True)
class RepairFacts:
    """What a repair rollout's reward depends on."""

    verdict: pb.Verdict.ValueType
    resolved: bool
    revisions: int


def balanced_accuracy(candidates: Iterable[CandidateVerdict]) -> Fraction | None:
    """Averages the shares of right patches passed and wrong ones failed. None if either kind is missing."""
    applied = [c for c in candidates if c.verdict in (pb.VERDICT_PASS, pb.VERDICT_FAIL)]
    right = [c.verdict == pb.VERDICT_PASS for c in applied if c.right]
    wrong = [c.verdict == pb.VERDICT_FAIL for c in applied if not c.right]
    if not right or not wrong:
        return None
    return (Fraction(sum(right), len(right)) + Fraction(sum(wrong), len(wrong))) / 2


def test_rewards(group: Sequence[TestFacts | None], settings: RewardSettings) -> list[float | None]:
    """Returns a reward for each test rollout of a group. One with no facts gets None."""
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
    """Returns a repair rollout's reward, which does not depend on its group."""
    if facts is None:
        return None
    if facts.verdict == pb.VERDICT_INVALID:
        return settings.invalid_patch
    if facts.verdict != pb.VERDICT_PASS:
        return settings.test_fails
    if not facts.resolved:
        return settings.not_resolved
    return settings.resolved_after_revision if facts.revisions else settings.resolved_at_round0
