"""The files that are derived from a log's events. They can always be written anew."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from execcritic.protocol.results import results
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.rollouts import LogWriter, write_lines, write_whole
from execcritic.v1.episodes_pb2 import VERDICT_PASS


def write_outputs(log: LogWriter, rewards: RewardSettings) -> None:
    finished = sorted(
        ((name, rollout.state) for name, rollout in log.rollouts.items() if rollout.complete),
        key=lambda pair: (pair[1].spec.instance_id, pair[1].spec.label, pair[1].spec.sample),
    )
    rows = [result.row() for result in results(finished, rewards)]
    write_lines(log.folder / "results.jsonl", rows)
    write_lines(
        log.folder / "predictions.jsonl",
        (prediction(row) for row in rows if row["patch"] is not None and not row["masked"]),
    )
    write_lines(log.folder / "tests.jsonl", (row for _, state in finished for row in frozen_tests(state)))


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
