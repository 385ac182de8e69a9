"""The paper's tables from one's own runs, as JSON values. `docs/analysis.md` defines each figure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

from execcritic.analysis.summaries import Summary, summaries, test_rewards, total
from execcritic.protocol.rewards import RewardSettings
from execcritic.runners.catalog import language_of
from execcritic.settings import Settings

Json = dict[str, Any]

_Z = NormalDist().inv_cdf(0.975)


def report_on(folders: Sequence[Path], settings: Settings) -> Json:
    """What `report --json` prints: one log's report, or each one's under `logs`, with their comparison."""
    runs = {str(folder): summaries(folder, settings) for folder in folders}
    reports = {name: report(every, settings.rewards) for name, every in runs.items()}
    return {"logs": reports, **compare(runs)} if len(runs) > 1 else next(iter(reports.values()))


def report(every: Sequence[Summary], rewards: RewardSettings) -> Json:
    done = [one for one in every if one.ending != "unfinished"]
    graded = [one for one in done if one.graded]
    repairs = [one.repair_reward for one in done if one.repair_reward is not None]
    spent = {
        part: asdict(total(getattr(one, part) for one in done)) for part in ("round0", "tests", "revisions")
    }
    return {
        "episodes": len(done),
        "unfinished": len(every) - len(done),
        "tasks": len({one.task for one in done}),
        "masked": sum(bool(one.masked) for one in done),
        "masked_by": _counts(one.masked for one in done),
        "endings": _counts(one.ending for one in done),
        **_feedback(graded),
        "tests": _tests(done),
        "tests_by_language": {name: _tests(some) for name, some in _by_language(done).items()},
        "test_reward": _mean(list(test_rewards(done, rewards).values())),
        "repair_reward": _mean(repairs),
        "spent": spent,
        "fell_back": sum(one.fell_back for one in done),
        "revised": sum(" " in one.verdicts for one in done),
    }


def paired_interval(changes: Iterable[Sequence[int]]) -> tuple[float, float]:
    """A 95% interval for the mean change, given each task's changes. A task's samples count as one cluster.
    As Bonett and Price do for pairs, it adds one task that is rescued and one that is harmed, so that a
    small or uniform run does not get an interval of no width."""
    tasks: list[tuple[float, float]] = [(sum(listed), len(listed)) for listed in changes]
    usual = fmean(count for _, count in tasks)
    tasks += [(usual, usual), (-usual, usual)]
    episodes = sum(count for _, count in tasks)
    centre = sum(change for change, _ in tasks) / episodes
    half = _Z * sum((change - centre * count) ** 2 for change, count in tasks) ** 0.5 / episodes
    return max(centre - half, -1), min(centre + half, 1)


def compare(runs: Mapping[str, Sequence[Summary]]) -> Json:
    """Runs with the same test source and repair agent are pooled."""
    cells = defaultdict[tuple[str, str], list[Summary]](list)
    supplied: dict[frozenset[bytes], str] = {}
    for name, every in runs.items():
        if graded := [one for one in every if one.graded]:
            source = next(iter(_counts(one.test_source for one in graded)), "none")
            if source == "supplied":
                bundles = frozenset(one.supplied_test for one in graded)
                source = supplied.setdefault(bundles, f"supplied, as in {name}")
            source += ", guarded" * any(one.guarded for one in graded)
            cells[source, next(iter(_counts(s.repair_agent for s in graded)), "supplied patches")] += graded
    return {
        "table": [
            {"tests": key[0], "repair_agent": key[1], **_feedback(some)} for key, some in cells.items()
        ],
        "overlaps": [
            {"tests": own[0], "repair_agent": own[1], **_overlap(cells[own], cells[oracle])}
            for own, oracle in product(cells, cells)
            if oracle[0] == "oracle"
            and own[0].removesuffix(", guarded") not in ("oracle", "none")
            and own[1] == oracle[1]
        ],
    }


def _feedback(graded: Sequence[Summary]) -> Json:
    changes = defaultdict[str, list[int]](list)
    for one in graded:
        changes[one.task].append(one.change)
    return {
        "graded": len(graded),
        "round0_resolved": sum(bool(one.round0_resolved) for one in graded),
        "resolved": sum(bool(one.resolved) for one in graded),
        "rescued": sum(one.change > 0 for one in graded),
        "harmed": sum(one.change < 0 for one in graded),
        "rescued_tasks": sorted(task for task, listed in changes.items() if sum(listed) > 0),
        "harmed_tasks": sorted(task for task, listed in changes.items() if sum(listed) < 0),
        "gain": _mean([one.change for one in graded]),
        "gain_interval": paired_interval(changes.values()) if graded else None,
    }


def _tests(done: Sequence[Summary]) -> Json:
    gated = [one for one in done if one.gate in ("frozen", "failed") and not one.masked]
    facts = [one.test_facts for one in gated if one.test_facts]
    accuracies = [float(f.balanced_accuracy) for f in facts if f.balanced_accuracy is not None]
    failures = Counter((one.gate_failure, one.fault or "no submission") for one in gated if one.gate_failure)
    return {
        "gated": len(gated),
        "frozen": sum(one.gate == "frozen" for one in gated),
        "scored": len(facts),
        "base_to_gold": sum(f.fails_on_base and f.passes_on_gold for f in facts),
        "balanced_accuracy": _mean(accuracies),
        "with_candidates": len(accuracies),
        "faults": _counts(one.fault for one in gated),
        "gate_failures": [{"reason": r, "fault": f, "count": n} for (r, f), n in failures.most_common()],
    }


def _by_language(done: Sequence[Summary]) -> dict[str, list[Summary]]:
    found = defaultdict[str, list[Summary]](list)
    for one in (one for one in done if one.gate in ("frozen", "failed")):
        found[language_of(one.runner)].append(one)
    return found


def _overlap(generated: Sequence[Summary], oracle: Sequence[Summary]) -> Json:
    fails = [_fails(run) for run in (generated, oracle)]
    pairs = Counter((failed, fails[1][task]) for task, failed in fails[0].items() if task in fails[1])
    either = pairs.total() - pairs[False, False]
    return {
        "tasks": pairs.total(),
        "both_fail": pairs[True, True],
        "only_generated_fails": pairs[True, False],
        "only_oracle_fails": pairs[False, True],
        "jaccard": pairs[True, True] / either if either else None,
    }


def _fails(run: Sequence[Summary]) -> dict[str, bool]:
    tries = defaultdict[str, list[bool]](list)
    for one in (one for one in run if not one.masked):
        tries[one.task].append(bool(one.resolved))
    return {task: fmean(resolved) < 0.5 for task, resolved in tries.items()}


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(filter(None, names)).most_common())


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
