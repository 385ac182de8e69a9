"""An episode in a few hundred bytes, which is all that a report or a list of episodes keeps of it."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from execcritic.logs import Episode, find_logs
from execcritic.protocol import results, rewards
from execcritic.protocol.budgets import cost
from execcritic.protocol.names import ending_name, refusal_name
from execcritic.protocol.state import Seat, State
from execcritic.settings import Price, Settings


@dataclass(frozen=True, slots=True)
class Spent:
    turns: int = 0
    tokens: int = 0
    money: float | None = 0.0
    """None if a model has no price."""


@dataclass(frozen=True, slots=True)
class Summary:
    id: str
    task: str
    label: str
    ending: str
    """`unfinished`, until the log holds all of it."""
    runner: str = ""
    masked: str = ""
    """The kind of reason, without its detail."""
    gate: str = ""
    gate_failure: str = ""
    fault: str = ""
    verdicts: str = ""
    graded: bool = False
    """Hidden tests were to judge its patch."""
    round0_resolved: bool | None = None
    resolved: bool | None = None
    test_facts: rewards.TestFacts | None = None
    repair_reward: float | None = None
    test_source: str = ""
    supplied_test: bytes = b""
    repair_agent: str = ""
    tests: Spent = Spent()
    round0: Spent = Spent()
    revisions: Spent = Spent()
    run: str = ""
    guarded: bool = False
    """It has one of that preset's rules."""
    fell_back: bool = False

    @property
    def change(self) -> int:
        """1 if feedback rescued it, and -1 if it harmed it."""
        return bool(self.resolved) - bool(self.round0_resolved)


def summarise(episode: Episode, settings: Settings) -> Summary:
    state = episode.state
    spec = state.spec if state.started or not state.requested else state.requested
    names = episode.id, sys.intern(spec.instance_id), sys.intern(spec.label)
    if not episode.complete:
        return Summary(*names, "unfinished")
    row, source = episode.result(settings.rewards), spec.tests[0] if spec.tests else None
    round0, revisions = _repair_spent(state.repair, settings.prices)
    gate = "skipped" if spec.imported_from else row.gate or ""
    supplied = b"".join(one.supplied.patch for one in spec.tests)
    return Summary(
        *names,
        ending=sys.intern(row.ending),
        runner=sys.intern(row.runner or ""),
        masked=(row.masked or "").partition(":")[0],
        gate=gate,
        gate_failure=_gate_failure(state) if gate == "failed" else "",
        fault=sys.intern(row.test_fault or ""),
        verdicts=sys.intern(" ".join(row.verdicts or ())),
        graded=row.resolved is not None or bool(row.masked and spec.answers_sha256 and state.repair),
        round0_resolved=row.round0_resolved,
        resolved=row.resolved,
        test_facts=results.test_facts(state),
        repair_reward=row.repair_reward,
        test_source=sys.intern(source.policy.model or source.WhichOneof("source") or "") if source else "",
        supplied_test=hashlib.sha256(supplied).digest()[:8] if supplied else b"",
        repair_agent=sys.intern(spec.repair_policy.model),
        tests=total(
            _spent(seat, seat.turns, seat.prompt_tokens, seat.completion_tokens, settings.prices)
            for seat in state.test_seats
        ),
        round0=round0,
        revisions=revisions,
        guarded=len(spec.tests) > 1
        or bool(spec.rules.guard_files or spec.rules.fall_back or spec.contenders),
        fell_back=bool(state.repair and state.submitted and state.submitted is not state.repair.rounds[-1]),
        run=sys.intern(episode.events[0].run_id),
    )


def summaries(folder: Path, settings: Settings) -> list[Summary]:
    """Of every episode in a log, or in the logs that a folder holds."""
    return [summarise(log.episode(name), settings) for log in find_logs(folder) for name in log.episode_ids()]


def test_rewards(every: Iterable[Summary], settings: rewards.RewardSettings) -> dict[str, float]:
    """By episode. The samples of a run, task and label form a group."""
    groups = defaultdict[tuple[str, str, str], list[Summary]](list)
    for summary in (summary for summary in every if summary.test_facts):
        groups[summary.run, summary.task, summary.label].append(summary)
    return {
        one.id: reward
        for group in groups.values()
        for one, reward in zip(
            group, rewards.test_rewards([s.test_facts for s in group], settings), strict=True
        )
        if reward is not None
    }


def seat_rewards(
    episodes: Iterable[Episode], settings: rewards.RewardSettings
) -> dict[tuple[str, str], float]:
    """By episode and test seat, for one log. A seat's group is the same seat in the task's other samples."""
    groups = defaultdict[tuple[str, str, str], dict[tuple[str, str], rewards.TestFacts | None]](dict)
    for episode in episodes:
        state = episode.state
        for index, seat in enumerate(state.test_seats):
            group = groups[state.spec.instance_id, state.spec.label, seat.name]
            group[episode.id, seat.name] = results.test_facts(state, index)
    return {
        key: reward
        for group in groups.values()
        for key, reward in zip(group, rewards.test_rewards(list(group.values()), settings), strict=True)
        if reward is not None
    }


def total(parts: Iterable[Spent]) -> Spent:
    listed = list(parts)
    money = None if any(part.money is None for part in listed) else sum(part.money or 0 for part in listed)
    return Spent(sum(part.turns for part in listed), sum(part.tokens for part in listed), money)


def _gate_failure(state: State) -> str:
    seat = state.test_seats[0]
    return sys.intern(refusal_name(seat.gates[-1].refusal) if seat.gates else ending_name(seat.ending))


def _repair_spent(seat: Seat | None, prices: Mapping[str, Price]) -> tuple[Spent, Spent]:
    if not seat:
        return Spent(), Spent()
    first = seat.rounds[0] if seat.rounds else seat
    later = (seat.prompt_tokens - first.prompt_tokens, seat.completion_tokens - first.completion_tokens)
    return (
        _spent(seat, first.turns, first.prompt_tokens, first.completion_tokens, prices),
        _spent(seat, seat.turns - first.turns, *later, prices),
    )


def _spent(seat: Seat, turns: int, prompt: int, completion: int, prices: Mapping[str, Price]) -> Spent:
    price = prices.get(seat.policy.model) if seat.policy else None
    money = cost(prompt, completion, price.input, price.output) if price else None if turns else 0.0
    return Spent(turns, prompt + completion, money)
