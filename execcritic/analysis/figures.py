"""The types of a report. Each is a plain dictionary, the same as the JSON that `report --json` prints."""

from typing import TypedDict


class FeedbackEffect(TypedDict):
    """Whether the tests' feedback helped, over the episodes that hidden tests were to grade."""

    graded: int
    """Those episodes, masked ones too."""
    round0_resolved: int
    """Those whose first patch resolves the task."""
    resolved: int
    """Those whose last patch does."""
    rescued: int
    """Those that are resolved only at the end."""
    harmed: int
    """Those that are resolved only at Round 0."""
    rescued_tasks: list[str]
    harmed_tasks: list[str]
    gain: float | None
    """Rescued less harmed, as a share of `graded`."""
    gain_interval: tuple[float, float] | None
    """Its 95% interval."""


class GateFailure(TypedDict):
    """How many episodes froze no test, for one reason."""

    reason: str
    fault: str
    count: int


class TestQuality(TypedDict):
    """How good the tests were."""

    gated: int
    """Episodes that were to have a test, and are not masked."""
    frozen: int
    scored: int
    """Those whose task has answers to score the test by."""
    base_to_gold: int
    """Those whose test fails on Base and passes on Gold."""
    balanced_accuracy: float | None
    """The mean, over `with_candidates` episodes."""
    with_candidates: int
    faults: dict[str, int]
    gate_failures: list[GateFailure]


class Spending(TypedDict):
    """What one part of the episodes used, in all."""

    turns: int
    tokens: int
    money: float | None
    """None if a model has no price."""


class Report(FeedbackEffect):
    """The figures of one log."""

    episodes: int
    """The finished ones."""
    unfinished: int
    tasks: int
    masked: int
    masked_by: dict[str, int]
    endings: dict[str, int]
    tests: TestQuality
    tests_by_language: dict[str, TestQuality]
    test_reward: float | None
    """The mean, as is `repair_reward`."""
    repair_reward: float | None
    spent: dict[str, Spending]
    """On `round0`, `tests` and `revisions`."""
    fell_back: int
    """Episodes in which an earlier patch than the last stands."""
    revised: int
    """Episodes with more than one round."""


class Cell(FeedbackEffect):
    """The pooled runs with one source of tests and one repair agent."""

    tests: str
    repair_agent: str


class Overlap(TypedDict):
    """Which tasks fail with generated tests, beside those that fail with the oracle's."""

    tests: str
    repair_agent: str
    tasks: int
    both_fail: int
    only_generated_fails: int
    only_oracle_fails: int
    jaccard: float | None


class Comparison(TypedDict):
    """The figures of several logs."""

    logs: dict[str, Report]
    """Each one's own report, by its folder."""
    table: list[Cell]
    overlaps: list[Overlap]
