"""What the guarded preset's checks and guard do to the corpus's real patches.

Two runs record each patch's standing, on tasks that have been stripped of Gold and the hidden tests. The
labels come in only afterwards, to count. `value` is the share of mixed tasks whose selected patch resolves.
Give a folder to keep the logs in, and a later call resumes.
"""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from execcritic.protocol.checks import merit, needed
from execcritic.protocol.rules import Rules
from execcritic.protocol.state import State
from execcritic.rollouts import RolloutLog
from execcritic.v1.episodes_pb2 import VERDICT_PASS
from execcritic.v1.events_pb2 import Standing
from support import Cli, finish, read_rows, write_rows

CORPUS = Path(__file__).parents[2] / "shared/corpus"
SEAT_TESTS = Path(__file__).parent / "seat_tests.jsonl"
RECIPE = ("sdist", "sha256", "python", "packages", "install", "runner", "test_command")

Trial = list[tuple[bool, Standing]]
"""One task's patches under one choice of checks: whether each is right, and how it stands."""


def play(folder: Path, name: str, tests: object, **env: str) -> dict[str, State]:
    flags = ["--tests", tests, "--patches", folder / "patches.jsonl", "--max-revisions", 0, "--workers", 2]
    command = ["run", folder / "tasks.jsonl", "--preset", "guarded", "--out", folder / name, *flags]
    finish(Cli(folder / "home").start(*command, **env), seconds=None)
    log = RolloutLog(folder / name)
    return {(state := log.rollout(one).state).spec.instance_id: state for one in log.episode_ids()}


def prepare(folder: Path) -> dict[str, list[bool]]:
    """Writes the runs' inputs, and returns the labels, which no run is given."""
    labels, candidates = defaultdict(list), read_rows(CORPUS / "candidates.jsonl")
    for row in candidates:
        labels[row["instance_id"]].append(bool(row["local_resolved"]))
    keys = ("instance_id", "model_name_or_path", "model_patch")
    write_rows(folder / "patches.jsonl", *({key: row[key] for key in keys} for row in candidates))
    tasks = [
        {
            "instance_id": row["instance_id"],
            "problem_statement": row["problem_statement"],
            "environment": {key: value for key, value in row["environment"].items() if key in RECIPE},
        }
        for row in read_rows(CORPUS / "tasks.jsonl")
        if row["instance_id"] in labels
    ]
    write_rows(folder / "tasks.jsonl", *sorted(tasks, key=lambda row: -len(set(labels[row["instance_id"]]))))
    return labels


def blind_tests() -> list[dict[str, Any]]:
    published = [
        row for row in read_rows(CORPUS / "generated_tests.jsonl") if "AssertFlip" in str(row["source"])
    ]
    keys = ("instance_id", "model_name_or_path", "model_patch", "command")
    return [*({key: row[key] for key in keys} for row in published), *read_rows(SEAT_TESTS)]


def trial(labels: list[bool], checked: State, guarded: State, checks: Sequence[int], guard: bool) -> Trial:
    assert checked.repair and guarded.repair
    standings = (state.repair.rounds[0].checked.standings for state in (checked, guarded))
    return [
        (right, Standing(verdicts=[one.verdicts[index] for index in checks], broken=other.broken * guard))
        for right, one, other in zip(labels, *standings, strict=True)
        if not one.invalid
    ]


def stopped(one: Standing, must_pass: int | None) -> bool:
    count = len(one.verdicts)
    must_pass = Rules().guarded(count).must_pass if must_pass is None else must_pass
    return bool(one.broken) or list(one.verdicts).count(VERDICT_PASS) < needed(must_pass, count, count)


def selected(patches: Trial) -> float:
    """Ties are split evenly, so that the order of the corpus's file decides nothing."""
    top = max(merit(one) for _, one in patches)
    return mean(right for right, one in patches if merit(one) == top)


def row(tasks: list[list[Trial]], must_pass: int | None) -> list[float]:
    """A task with several trials counts as their mean."""

    def total(measure: Callable[[Trial], float]) -> float:
        return round(sum(mean(map(measure, trials)) for trials in tasks), 1)

    return [
        total(lambda patches: sum(stopped(one, must_pass) for right, one in patches if not right)),
        total(lambda patches: sum(stopped(one, must_pass) for right, one in patches if right)),
        total(lambda patches: selected(patches) if mixed(patches) else 0),
    ]


def mixed(patches: Trial) -> bool:
    return len({right for right, _ in patches}) == 2


def main(folder: Path) -> None:
    labels = prepare(folder)
    guarded = play(folder, "guard", "none")
    tests = blind_tests()
    checked = play(
        folder, "checks", write_rows(folder / "tests.jsonl", *tests), EXECCRITIC_RULES__GUARD_FILES="0"
    )

    def frozen(name: str, seats: bool) -> list[int]:
        own = [test["model_name_or_path"] == "seat" for test in tests if test["instance_id"] == name]
        froze = [mine for mine, seat in zip(own, checked[name].test_seats, strict=True) if seat.frozen]
        return [index for index, mine in enumerate(froze) if seats or not mine]

    def tasks(seats: bool, split: Callable[[list[int]], list[list[int]]], guard: bool) -> list[list[Trial]]:
        return [
            [
                trial(labels[name], checked[name], guarded[name], some, guard)
                for some in split(frozen(name, seats))
            ]
            for name in labels
        ]

    def rows() -> Iterator[tuple[str, str, list[float]]]:
        yield "none", "the guard", row(tasks(False, lambda checks: [[]], True), None)
        for source, seats in (("AssertFlip", False), ("AssertFlip and seats", True)):
            yield (
                source,
                "one check",
                row(tasks(seats, lambda checks: [[c] for c in checks] or [[]], False), None),
            )
            yield source, "all checks must pass", row(tasks(seats, lambda checks: [checks], False), 0)
            yield source, "half must pass", row(tasks(seats, lambda checks: [checks], False), None)
            yield source, "half, and the guard", row(tasks(seats, lambda checks: [checks], True), None)

    print("| tests | rule | wrong stopped | right stopped | selected resolves |\n" + "| --- " * 5 + "|")
    for source, rule, figures in (table := list(rows())):
        print(f"| {source} | {rule} | {' | '.join(f'{figure:g}' for figure in figures)} |")
    plain = [trials[0] for trials in tasks(True, lambda checks: [[]], False)]
    rights = [right for patches in plain for right, _ in patches]
    both = list(filter(mixed, plain))
    summary = {
        "value": round(table[-1][2][2] / len(both), 3),
        "mixed_tasks": len(both),
        "random": round(sum(map(selected, both)), 1),
        "wrong": rights.count(False),
        "right": rights.count(True),
        "tests": len(tests),
        "frozen": sum(len(state.frozen) for state in checked.values()),
        "tasks_with_a_check": sum(bool(state.frozen) for state in checked.values()),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (kept := Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()).mkdir(parents=True, exist_ok=True)
        main(kept)
