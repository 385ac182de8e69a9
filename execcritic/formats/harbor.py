"""A trial's folder in a Harbor job, which names the task and holds the verifier's reward."""

import json
from dataclasses import replace
from pathlib import Path

from execcritic.formats.trajectories import Trajectory
from execcritic.inputs.files import MAX_JSON_CHARS
from execcritic.reading import read_file


def is_copy(path: Path) -> bool:
    """Says whether an ATIF file repeats mini-swe-agent's own beside it, which alone holds the patch."""
    return path.name == "trajectory.json" and path.with_name("mini-swe-agent.trajectory.json").exists()


def with_trial(one: Trajectory, path: Path) -> Trajectory:
    """Adds to a trajectory in TRIAL/agent/FILE the task and the label that TRIAL/result.json gives."""
    folder = path.resolve().parent
    if folder.name != "agent" or not (result := folder.with_name("result.json")).exists():
        return one
    trial = json.loads(read_file(result, MAX_JSON_CHARS))
    reward = ((trial.get("verifier_result") or {}).get("rewards") or {}).get("reward")
    return replace(
        one,
        instance_id=trial["task_name"].rpartition("/")[2],
        resolved=one.resolved if reward is None else reward >= 1,
    )
