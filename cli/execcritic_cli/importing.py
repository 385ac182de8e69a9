"""`execcritic import`: other agents' trajectories, as a rollout log."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from execcritic.errors import InputError
from execcritic.inputs.files import documents
from execcritic.inputs.rows import read_rows
from execcritic.inputs.supplied import CandidateRow
from execcritic.protocol.rewards import RewardSettings
from execcritic.rollouts import LogWriter
from execcritic_cli.formats import atif, mini_swe_agent
from execcritic_cli.formats.trajectories import Trajectory, events_of
from execcritic_cli.outputs import write_outputs
from execcritic_cli.terminal import note, say

_FAULTS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def import_trajectories(sources: Sequence[Path], out: Path, labels: Path | None) -> None:
    """A file that cannot be read is named at the end, and the others are kept."""
    rows = read_rows(labels, CandidateRow) if labels else []
    known = {(row.instance_id, row.model_patch.strip()): row.right for row in rows}
    by_model = {(row.instance_id, row.model_name_or_path): row.right for row in rows}
    faults, added = [], 0
    with contextlib.closing(LogWriter(out)) as log:
        samples = Counter((r.state.spec.instance_id, r.state.spec.label) for r in log.rollouts.values())
        for place, name, document in _documents(sources):
            try:
                for one in _trajectories(document, name):
                    if one.episode_id not in log.rollouts:
                        key = (one.instance_id, one.model)
                        resolved = known.get((one.instance_id, one.patch_bytes.strip()), by_model.get(key))
                        log.append(events_of(one, log.run_id, samples[key], resolved), log.cursor)
                        samples[key] += 1
                        added += 1
            except _FAULTS as error:
                faults.append(
                    f"{place}: {f'it lacks the key {error}' if isinstance(error, KeyError) else error}"
                )
        write_outputs(log, RewardSettings())
        say(f"Imported {added} trajectories. {out} holds {len(log.rollouts)}.")
    if faults:
        raise InputError(
            "\n".join([*faults[:10], f"{len(faults)} were not imported. Correct or remove them."])
        )


def _documents(sources: Sequence[Path]) -> Iterator[tuple[str, str, object]]:
    """Where each is, the name that its file gives it, and the document or its error."""
    for source in sources:
        folder = source.is_dir()
        for path in (
            sorted(p for p in source.rglob("*") if p.suffix.lower() in (".json", ".jsonl"))
            if folder
            else [source]
        ):
            stem = path.stem.removesuffix(".traj")
            # Harbor's trials are TRIAL/agent/trajectory.json.
            name = path.resolve().parent.parent.name if stem == "trajectory" else stem
            for place, document in documents(path):
                if folder and not isinstance(document, Exception) and not _format(document):
                    note(f"{place} is no trajectory, and is passed over.")
                    break
                yield place, name, document


def _format(document: Any) -> str:
    if isinstance(document, dict):
        if str(document.get("schema_version")).upper().startswith("ATIF"):
            return "atif"
        if str(document.get("trajectory_format")).lower().startswith("mini-swe-agent"):
            return "mini-swe-agent"
    return ""


def _trajectories(document: Any, name: str) -> Iterator[Trajectory]:
    if isinstance(document, json.JSONDecodeError):
        raise ValueError(f"not JSON ({document.msg})")
    if isinstance(document, Exception):
        raise document
    match _format(document):
        case "atif":
            yield from atif.read(document, name)
        case "mini-swe-agent":
            yield mini_swe_agent.read(document, name)
        case _:
            raise ValueError(
                "it has neither ATIF's `schema_version` nor mini-swe-agent's `trajectory_format`"
            )
