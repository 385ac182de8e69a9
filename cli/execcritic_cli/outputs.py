"""The files that are derived from a log's events. They can always be written anew."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from execcritic.protocol.results import results
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.rollouts import LogWriter, write_lines, write_whole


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
    """One episode's fix and test, as files for `git apply`."""
    found = {
        folder / "fix.patch": state.repair.rounds[-1].checked.patch
        if state.repair and state.repair.rounds
        else b"",
        folder / "test.patch": state.frozen[0].bundle.patch if state.frozen else b"",
    }
    for path, patch in found.items():
        write_whole(path, patch) if patch else path.unlink(missing_ok=True)
    return [path for path, patch in found.items() if patch]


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
