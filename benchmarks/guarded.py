"""What the guarded preset's checks and guard do to the corpus's real patches.

Two runs record each patch's standing, on tasks that have been stripped of Gold and the hidden tests. The
labels come in only afterwards, to count. `value` is the share of mixed tasks whose selected patch resolves.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from execcritic.logs.store import RolloutLog
from execcritic.protocol.checks import merit, needed
from execcritic.protocol.rules import Rules
from execcritic.protocol.state import State
from execcritic.v1.episodes_pb2 import VERDICT_PASS
from execcritic.v1.events_pb2 import Standing
from support import Cli, finish, read_rows, write_rows

CORPUS = Path(__file__).parents[2] / "shared/corpus"
SEAT_TESTS = Path(__file__).parent / "seat_tests.jsonl"
RECIPE = ("sdist", "sha256", "python", "packages", "install", "runner", "test_command")

Trial = list[tuple[bool, Standing]]
"""One task's patches under one choice of checks: whether each is right, and how it stands."""
Split = Callable[[list[int]], list[list[int]]]
"""From a task's checks to those of each of its trials."""

ROWS: list[tuple[str, str, Split, int | None, bool]] = [
    ("none", "the guard", lambda checks: [[]], None, True)
]
for _source in ("AssertFlip", "AssertFlip and seats"):
    ROWS += [
        (_source, "one check", lambda checks: [[one] for one in checks] or [[]], None, False),
        (_source, "all checks must pass", lambda checks: [checks], 0, False),
        (_source, "most must pass", lambda checks: [checks], None, False),
        (_source, "most, and the guard", lambda checks: [checks], None, True),
    ]


def play(folder: Path, name: str, ids: Sequence[str], tests: object, **env: str) -> dict[str, State]:
    flags = ["--tests", tests, "--patches", folder / "patches.jsonl", "--max-revisions", 0, "--workers", 2]
    flags += ["--ids", ",".join(ids)]
    command = ["run", folder / "tasks.jsonl", "--preset", "guarded", "--out", folder / name, *flags]
    finish(Cli(folder / "home").start(*command, **env), seconds=None)
    log = RolloutLog(folder / name)
    states = (log.rollout(one).state for one in log.episode_ids())
    return {state.spec.instance_id: state for state in states if state.ended}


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


def trial(labels: list[bool], checked: State, guarded: State, checks: Sequence[int]) -> Trial:
    assert checked.repair and guarded.repair
    standings = (state.repair.rounds[0].checked.standings for state in (checked, guarded))
    return [
        (right, Standing(verdicts=[one.verdicts[index] for index in checks], broken=other.broken))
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


def main(folder: Path, guard_all: bool) -> None:
    labels, tests = prepare(folder), blind_tests()
    every, listed = list(labels), write_rows(folder / "tests.jsonl", *tests)
    checked = play(folder, "checks", every, listed, EXECCRITIC_RULES__GUARD_FILES="0")
    both = [name for name in every if mixed(trial(labels[name], checked[name], checked[name], []))]
    guarded = play(folder, "guard", every if guard_all else both, "none")

    def frozen(name: str, seats: bool) -> list[int]:
        own = [test["model_name_or_path"] == "seat" for test in tests if test["instance_id"] == name]
        seated = checked[name].test_seats if own else ()
        froze = [mine for mine, seat in zip(own, seated, strict=True) if seat.frozen]
        return [index for index, mine in enumerate(froze) if seats or not mine]

    def tasks(names: list[str], seats: bool, split: Split, guard: bool) -> list[list[Trial]]:
        return [
            [
                trial(labels[name], checked[name], (guarded if guard else checked)[name], some)
                for some in split(frozen(name, seats))
            ]
            for name in names
        ]

    def table(names: list[str], with_guard: bool) -> float:
        plain = [trials[0] for trials in tasks(names, True, lambda checks: [[]], False)]
        rights = [right for patches in plain for right, _ in patches]
        print(
            f"\n{len(names)} tasks, {rights.count(False)} wrong and {rights.count(True)} right patches, "
            f"{sum(len(checked[name].frozen) for name in names)} checks. A random pick resolves "
            f"{sum(map(selected, filter(mixed, plain))):.1f} of the {sum(map(mixed, plain))} mixed tasks.\n"
        )
        print("| tests | rule | wrong stopped | right stopped | selected resolves |\n" + "| --- " * 5 + "|")
        for source, rule, split, must_pass, guard in ROWS:
            if with_guard or not guard:
                figures = row(tasks(names, "seats" in source, split, guard), must_pass)
                print(f"| {source} | {rule} | {' | '.join(f'{figure:g}' for figure in figures)} |")
        return figures[2] / len(both)

    table(every, guard_all)
    value, count = table(both, with_guard=True), sum(len(state.frozen) for state in checked.values())
    print(json.dumps({"value": round(value, 3), "tests": len(tests), "frozen": count}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="Keeps the logs, so that a later call resumes.")
    parser.add_argument("--guard-all", action="store_true", help="Not only the mixed tasks. It is slow.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (kept := Path(given.folder or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        main(kept, given.guard_all)
