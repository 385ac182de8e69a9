"""Expands a run's spec into slots. A slot is one row of the results, and each try at it is an attempt."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from execcritic.protocol.names import content_sha256, readable
from execcritic.protocol.presets import apply_preset, default_checks
from execcritic.v1.episodes_pb2 import EpisodeSpec, TestSource
from execcritic.v1.runs_pb2 import RunSpec

MAX_SLOTS = 1_000_000
MAX_CHECKS = 32


@dataclass(frozen=True, slots=True)
class Slot:
    id: str
    """Its attempts are the episodes ID.1, ID.2 and so on."""
    template: EpisodeSpec
    """Shared by the samples of an episode."""
    sample: int

    @property
    def spec(self) -> EpisodeSpec:
        spec = _copy(self.template)
        spec.sample = self.sample
        return spec


def slots_of(run_id: str, run: RunSpec) -> Iterator[Slot]:
    samples = Counter[tuple[str, str]]()
    for spec in completed(run):
        for _ in range(run.samples or 1):
            sample = samples[spec.instance_id, spec.label]
            samples[spec.instance_id, spec.label] += 1
            key = (run_id, spec.instance_id, spec.label, sample, *filter(None, [spec.forked_from]))
            digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
            yield Slot(f"{readable(spec.instance_id)}.{digest}", spec, sample)


def completed(run: RunSpec) -> Iterator[EpisodeSpec]:
    """Yields the run's episodes with their seats, label, rules and seed. Raises ValueError for a bad spec."""
    if len(run.episodes) * (run.samples or 1) > MAX_SLOTS or run.checks > MAX_CHECKS:
        raise ValueError(f"a run may have {MAX_SLOTS:,} episodes, each with {MAX_CHECKS} checks. Split it")
    for spec in map(_copy, run.episodes):
        if run.HasField("repair_policy") and not spec.HasField("repair_policy"):
            spec.repair_policy.CopyFrom(run.repair_policy)
        supplied = bool(spec.WhichOneof("round0"))
        if run.HasField("test_policy") and not spec.tests:
            checks = run.checks or default_checks(run.preset, supplied or spec.HasField("repair_policy"))
            spec.tests.extend([TestSource(policy=run.test_policy)] * checks)
        if not (spec.label or supplied):
            spec.label = spec.repair_policy.model or next((one.policy.model for one in spec.tests), "")
        if not spec.HasField("rules"):
            spec.preset = spec.preset or run.preset
            apply_preset(spec, run.rules)
            # One seed for a task, so that all of its samples meet the same oracle.
            spec.seed = int.from_bytes(hashlib.sha256(f"{run.seed} {spec.instance_id}".encode()).digest()[:4])
        yield spec


def spec_sha256(spec: EpisodeSpec) -> str:
    """Hashes all that decides how an episode is played. The preset's name adds nothing to its rules."""
    plain = _copy(spec)
    plain.ClearField("preset")
    return content_sha256(plain)


def split_attempt(episode_id: str) -> tuple[str, int]:
    """Returns an episode's slot and the number of its attempt. Any other id is a slot of its own."""
    match = re.fullmatch(r"(.+\.[0-9a-f]{12})\.([0-9]+)", episode_id)
    return (match[1], int(match[2])) if match else (episode_id, 0)


def other_attempt(episode_id: str, offset: int) -> str:
    """Returns the id of an earlier or later attempt at the same slot, or "" for an id that no slot made."""
    slot, number = split_attempt(episode_id)
    return f"{slot}.{number + offset}" if number else ""


def _copy(spec: EpisodeSpec) -> EpisodeSpec:
    copy = EpisodeSpec()
    copy.CopyFrom(spec)
    return copy
