"""The files that are derived from a log's events. They can always be written anew."""

import json
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from execcritic.files import append_lines, replacing, write_whole
from execcritic.logs.store import LogWriter, States
from execcritic.protocol.results import results
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.v1.episodes_pb2 import VERDICT_PASS


def write_outputs(log: LogWriter, rewards: RewardSettings) -> None:
    """Holds one group at a time: the samples of a task and label, on which a test's reward depends."""
    specs = ((name, rollout.state.spec) for name, rollout in log.rollouts.items() if rollout.complete)
    finished = sorted((spec.instance_id, spec.label, spec.sample, name) for name, spec in specs)
    with (
        replacing(log.folder / "results.jsonl") as all_rows,
        replacing(log.folder / "predictions.jsonl") as predictions,
        replacing(log.folder / "tests.jsonl") as tests,
    ):
        for _, group in groupby(finished, key=lambda place: place[:2]):
            states = States(log.rollouts, (name for *_, name in group))
            for result in results(states.items(), rewards):
                append_lines(all_rows, [row := result.row()])
                if row["patch"] is not None and not row["masked"]:
                    append_lines(predictions, [prediction(row)])
            append_lines(tests, (row for state in states.values() for row in frozen_tests(state)))


def write_patches(folder: Path, state: State) -> list[Path]:
    """One episode's fix and tests, as files for `git apply`. Each test applies to Base on its own."""
    found = {folder / "fix.patch": state.submitted.checked.patch if state.submitted else b""}
    for number, patch in enumerate(kept_tests(state), start=1):
        found[folder / ("test.patch" if number == 1 else f"test-{number}.patch")] = patch
    for path in (folder / "fix.patch", folder / "test.patch", *folder.glob("test-[0-9]*.patch")):
        path.unlink(missing_ok=True)
    for path, patch in found.items():
        if patch:
            write_whole(path, patch)
    return [path for path, patch in found.items() if patch]


def kept_tests(state: State) -> list[bytes]:
    """The distinct test patches that the fix passes. If it passes none, all that froze."""
    checks = state.submitted.checked.checks if state.submitted else ()
    passed = {check.bundle_sha256 for check in checks if check.verdict == VERDICT_PASS}
    kept = [gate for gate in state.frozen if gate.bundle_sha256 in passed] or state.frozen
    return list(dict.fromkeys(gate.bundle.patch for gate in kept))


def prediction(row: dict[str, Any]) -> dict[str, Any]:
    return {
        "instance_id": row["instance_id"],
        "model_name_or_path": row["model_name_or_path"],
        "model_patch": row["patch"],
    }


def frozen_tests(state: State) -> Iterable[dict[str, Any]]:
    for seat in state.test_seats:
        if seat.frozen and seat.source and not seat.source.oracle:
            bundle = seat.frozen.bundle
            yield {
                "instance_id": state.spec.instance_id,
                "model_name_or_path": seat.policy.model if seat.policy else state.spec.label,
                "model_patch": bundle.patch.decode(errors="surrogateescape"),
                "command": bundle.command,
                "contract": json.loads(bundle.contract or "null"),
                "test_nodes": list(bundle.test_nodes),
            }
