"""Turns a command's files and flags into the episodes that it asks for."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TypeVar

from execcritic.errors import InputError
from execcritic.inputs.files import PATCHES
from execcritic.inputs.rows import read_rows
from execcritic.inputs.supplied import BundleRow, CandidateRow, PatchRow
from execcritic.inputs.tasks import TaskRow
from execcritic.protocol.names import Role, roles_of
from execcritic.settings import SEAT_ENDPOINT, Settings
from execcritic.v1.episodes_pb2 import EpisodeSpec, Policy, TestSource
from execcritic.v1.tasks_pb2 import Answers, Candidate
from execcritic_cli.terminal import note

P = TypeVar("P", bound=PatchRow)


@dataclass(frozen=True)
class Job:
    """One task and its episodes. Their specs still lack the hashes of the task and its answers."""

    row: TaskRow
    answers: Answers | None
    specs: Sequence[EpisodeSpec]
    candidates: Sequence[CandidateRow] = ()


def plan_run(
    rows: Sequence[TaskRow],
    settings: Settings,
    tests: str | None = None,
    patches: Path | None = None,
    candidates: Path | None = None,
    samples: int = 1,
    role: Role | None = None,
) -> list[Job]:
    tests = tests or ("oracle" if role == "repair" else "generate")
    tests = tests.lower() if tests.lower() in ("generate", "oracle", "none") else tests
    if role == "test" and (tests != "generate" or patches):
        raise InputError("--role test runs the test agent alone. Leave out --tests and --patches.")
    if role == "repair" and tests == "generate":
        raise InputError("--role repair runs no test agent. Give --tests oracle, none or a file.")
    if tests == "oracle":
        require(rows, "--tests oracle", "gold", "fail_to_pass")
    revises = settings.rules.max_revisions > 0 and tests != "none"
    repairer = policy_of(settings, "repair") if role != "test" and (revises or not patches) else None
    sources: Mapping[str, list[TestSource]]
    if tests in ("generate", "oracle"):
        source = (
            TestSource(policy=policy_of(settings, "test")) if tests == "generate" else TestSource(oracle=True)
        )
        sources = {row.instance_id: [source] for row in rows}
    else:
        bundles = {} if tests == "none" else _by_task(Path(tests), BundleRow, rows, "they run without a test")
        sources = {name: [TestSource(supplied=b.bundle()) for b in found] for name, found in bundles.items()}
    supplied = _by_task(patches, PatchRow, rows, "they are left out") if patches else None

    def specs(name: str) -> Iterable[EpisodeSpec]:
        firsts: Sequence[PatchRow | None] = [None] if supplied is None else supplied.get(name, [])
        seats = [[source] for source in sources.get(name, ())] or [[]]
        for first, seat, _ in product(firsts, seats, range(samples)):
            label = first.model_name_or_path if first else (repairer or seat[0].policy).model
            spec = EpisodeSpec(label=label, tests=seat, repair_policy=repairer)
            if first:
                spec.supplied_patch = first.model_patch
            yield spec

    return _jobs(rows, {row.instance_id: list(specs(row.instance_id)) for row in rows}, candidates, settings)


def plan_grade(
    rows: Sequence[TaskRow],
    settings: Settings,
    patches: str | None,
    tests: Path | None,
    candidates: Path | None,
) -> list[Job]:
    if bool(patches) == bool(tests) or (candidates and not tests):
        raise InputError(
            "give either --patches FILE|gold, or --tests FILE with or without --candidates FILE."
        )
    if tests:
        specs = {
            name: [
                EpisodeSpec(label=b.model_name_or_path, tests=[TestSource(supplied=b.bundle())])
                for b in found
            ]
            for name, found in _by_task(tests, BundleRow, rows, "they are left out").items()
        }
        needed = ["gold"]
    elif str(patches).lower() == "gold":
        specs = {row.instance_id: [EpisodeSpec(label="gold", gold=True)] for row in rows}
        needed = ["gold", "fail_to_pass"]
    else:
        specs = {
            name: [EpisodeSpec(label=p.model_name_or_path, supplied_patch=p.model_patch) for p in found]
            for name, found in _by_task(Path(str(patches)), PatchRow, rows, "they are left out").items()
        }
        needed = ["fail_to_pass"]
    require([row for row in rows if row.instance_id in specs], "grading", *needed)
    return _jobs(rows, specs, candidates, settings)


def plan_training(
    rows: Sequence[TaskRow], settings: Settings, role: Role, candidates: Path | None
) -> list[Job]:
    """One spec for each task, whose models are the training job's newest."""
    require(rows, "training", "gold", *(["fail_to_pass"] if role == "repair" else []))
    tests = settings.train.tests if role == "repair" else "generate"
    jobs = plan_run(rows, settings, tests, None, candidates, 1, None if role == "repair" else role)
    for spec in (spec for job in jobs for spec in job.specs):
        # A test model that is named apart writes the repair agent's tests, and is not trained.
        own = role == "test" or not settings.test_model
        for policy in (spec.repair_policy, *(source.policy for source in spec.tests if own)):
            if policy.model:
                policy.follow, policy.temperature = "this job", settings.temperature or 1.0
    return jobs


def plan_check(rows: Sequence[TaskRow], settings: Settings, candidates: Path | None, runs: int) -> list[Job]:
    """A task without answers can only be built."""
    specs = {
        row.instance_id: [EpisodeSpec(label="check", check_runs=runs if row.answers() else 0)] for row in rows
    }
    return _jobs(rows, specs, candidates, settings)


def labelled_answers(row: TaskRow, candidates: Path | None, settings: Settings) -> Answers | None:
    return _jobs([row], {row.instance_id: [EpisodeSpec()]}, candidates, settings)[0].answers


def _jobs(
    rows: Sequence[TaskRow],
    specs: Mapping[str, list[EpisodeSpec]],
    candidates: Path | None,
    settings: Settings,
) -> list[Job]:
    labelled = _by_task(candidates, CandidateRow, rows, "they get no BA") if candidates else {}
    checking = any(spec.check_runs for listed in specs.values() for spec in listed)
    if labelled and not checking and all(c.right is None for found in labelled.values() for c in found):
        raise InputError(f"no candidate in {candidates} has a label. Give each `resolved`: true or false.")
    lacking = next((row for row in rows if specs.get(row.instance_id) and not row.has_source), None)
    if lacking and settings.sandbox.backend == "bubblewrap" and not settings.cluster:
        raise InputError(
            f"{lacking.instance_id} has only an image for its Base. Give --sandbox docker, "
            "or add an `environment` with `sdist`, `path` or `git`."
        )
    jobs = []
    for row in (row for row in rows if specs.get(row.instance_id)):
        name, answers, samples = row.instance_id, row.answers(), Counter[str]()
        known = [c for c in (*row.candidates, *labelled.get(name, ())) if checking or c.right is not None]
        if answers:
            answers.candidates.extend(Candidate(patch=c.model_patch, right=bool(c.right)) for c in known)
        # One seed for a task, so that all of its samples meet the same oracle.
        seed = int.from_bytes(hashlib.sha256(f"{settings.seed} {name}".encode()).digest()[:4])
        for spec in specs[name]:
            spec.MergeFrom(
                EpisodeSpec(
                    instance_id=name, sample=samples[spec.label], seed=seed, rules=settings.rules.message()
                )
            )
            samples[spec.label] += 1
        jobs.append(Job(row, answers, specs[name], known))
    return jobs


def policy_of(settings: Settings, role: Role) -> Policy:
    if role in roles_of(settings.seats or ""):
        return Policy(endpoint=SEAT_ENDPOINT, model=SEAT_ENDPOINT)
    model = (settings.test_model if role == "test" else settings.repair_model) or settings.model
    if not model:
        raise InputError(f"the {role} agent needs a model. Give --model NAME and --model-url URL.")
    return Policy(
        endpoint=settings.test_endpoint if role == "test" else settings.repair_endpoint,
        model=model,
        text_actions=settings.actions == "text",
        temperature=settings.temperature,
        system_prompt=settings.test_prompt if role == "test" else settings.repair_prompt,
    )


def _by_task(path: Path, kind: type[P], rows: Sequence[TaskRow], otherwise: str) -> dict[str, list[P]]:
    names = {row.instance_id for row in rows}
    found: defaultdict[str, list[P]] = defaultdict(list)
    bare = path.suffix.lower() in PATCHES
    if bare and len(names) > 1 and path.stem not in names:
        raise InputError(f"{path} does not say which task it is for. Name it after one, or give --ids.")
    for row in read_rows(path, kind):
        found[rows[0].instance_id if bare and len(names) == 1 else row.instance_id].append(row)
    if not names & set(found):
        raise InputError(f"{path} has no row for any of the tasks. Check each row's `instance_id`.")
    if others := sum(len(listed) for name, listed in found.items() if name not in names):
        note(f"{path}: {others} rows are for other tasks, and are not used.")
    if lacking := sorted(names - set(found)):
        note(f"{path} has no row for {len(lacking)} tasks, such as {lacking[0]}; {otherwise}.", "yellow")
    return {name: listed for name, listed in found.items() if name in names}


def require(rows: Sequence[TaskRow], purpose: str, *fields: str) -> None:
    keys = {"gold": "patch", "fail_to_pass": "FAIL_TO_PASS"}
    for row, field in product(rows, fields):
        if not getattr(row.answers(), field, None):
            raise InputError(
                f"{row.instance_id} has no `{keys[field]}`, which {purpose} needs. Add it, or use --ids."
            )
