"""Turns a command's files and flags into the episodes that it asks for."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TypeVar

from execcritic.errors import InputError
from execcritic.inputs.files import PATCHES, local_files
from execcritic.inputs.rows import read_rows
from execcritic.inputs.supplied import BundleRow, CandidateRow, PatchRow
from execcritic.inputs.tasks import TaskRow
from execcritic.protocol.names import Role, roles_of
from execcritic.protocol.rules import GUARDED_CHECKS, Rules
from execcritic.settings import SEAT_ENDPOINT, Settings
from execcritic.v1.episodes_pb2 import Contender, EpisodeSpec, Policy, TestSource
from execcritic.v1.tasks_pb2 import Answers, Candidate

logger = logging.getLogger(__name__)

SELECTED = "selected"
"""The label of an episode whose Round 0 is the best of several."""

_TEST_MODES = ("generate", "oracle", "none")

P = TypeVar("P", bound=PatchRow)


@dataclass(frozen=True)
class Job:
    """One task and its episodes. Their specs still lack the hashes of the task and its answers."""

    row: TaskRow
    answers: Answers | None
    specs: Sequence[EpisodeSpec]
    candidates: Sequence[CandidateRow] = ()
    own: tuple[Path, ...] = ()
    """What the command reads and keeps, which must stay out of the task's Base."""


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
    tests = tests.lower() if tests.lower() in _TEST_MODES else tests
    if role == "test" and (tests != "generate" or patches):
        raise InputError("--role test runs the test agent alone. Leave out --tests and --patches.")
    if role == "repair" and tests == "generate":
        raise InputError("--role repair runs no test agent. Give --tests oracle, none or a file.")
    if tests == "oracle":
        require(rows, "--tests oracle", "gold", "fail_to_pass")
    guarded = settings.preset == "guarded"
    feedback = tests != "none" or _rules(settings, 0).guard_files > 0
    revises = settings.rules.max_revisions > 0 and feedback
    repairer = policy_of(settings, "repair") if role != "test" and (revises or not patches) else None
    seatings = _seatings(rows, settings, tests, alone=role == "test")
    supplied = _by_task(patches, PatchRow, rows, "they are left out") if patches else None

    def specs(name: str) -> Iterable[EpisodeSpec]:
        firsts = [EpisodeSpec()] if supplied is None else _rounds0(supplied.get(name, []), guarded)
        for first, seats, _ in product(firsts, seatings.get(name, [[]]), range(samples)):
            spec = EpisodeSpec(
                tests=seats, repair_policy=repairer, rules=_rules(settings, len(seats)).message()
            )
            spec.MergeFrom(first)
            if supplied is None:
                spec.label = (repairer or seats[0].policy).model
            yield spec

    planned = {row.instance_id: list(specs(row.instance_id)) for row in rows}
    return _jobs(rows, planned, candidates, settings, patches, None if tests in _TEST_MODES else Path(tests))


def _rules(settings: Settings, checks: int) -> Rules:
    return settings.rules.guarded(checks) if settings.preset == "guarded" else settings.rules


def _seatings(
    rows: Sequence[TaskRow], settings: Settings, tests: str, alone: bool
) -> Mapping[str, list[list[TestSource]]]:
    """By task, the test seats of each of its episodes."""
    guarded = settings.preset == "guarded"
    if tests == "generate":
        checks = settings.checks or (GUARDED_CHECKS if guarded and not alone else 1)
        seats = [TestSource(policy=policy_of(settings, "test"))] * checks
        return {row.instance_id: [seats] for row in rows}
    if tests in ("oracle", "none"):
        return {row.instance_id: [[TestSource(oracle=True)] if tests == "oracle" else []] for row in rows}
    bundles = _by_task(Path(tests), BundleRow, rows, "they run without a test")
    sources = {name: [TestSource(supplied=b.bundle()) for b in found] for name, found in bundles.items()}
    return {name: [found] if guarded else [[one] for one in found] for name, found in sources.items()}


def _rounds0(supplied: Sequence[PatchRow], select: bool) -> list[EpisodeSpec]:
    """An episode for each patch, or one in which they all contend."""
    if not select or not supplied:
        return [EpisodeSpec(label=p.model_name_or_path, supplied_patch=p.model_patch) for p in supplied]
    contenders = [Contender(label=p.model_name_or_path, patch=p.model_patch) for p in supplied]
    return [EpisodeSpec(label=SELECTED, supplied_patch=b"", contenders=contenders)]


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
    given = tests or (None if str(patches).lower() == "gold" else Path(str(patches)))
    return _jobs(rows, specs, candidates, settings, given)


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
    *supplied: Path | None,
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
    jobs, own = [], _own(rows, settings, candidates, *supplied)
    for row in (row for row in rows if specs.get(row.instance_id)):
        name, answers, samples = row.instance_id, row.answers(), Counter[str]()
        known = [c for c in (*row.candidates, *labelled.get(name, ())) if checking or c.right is not None]
        if answers:
            answers.candidates.extend(Candidate(patch=c.model_patch, right=bool(c.right)) for c in known)
        # One seed for a task, so that all of its samples meet the same oracle.
        seed = int.from_bytes(hashlib.sha256(f"{settings.seed} {name}".encode()).digest()[:4])
        for spec in specs[name]:
            rules = None if spec.HasField("rules") else settings.rules.message()
            spec.MergeFrom(EpisodeSpec(instance_id=name, sample=samples[spec.label], seed=seed, rules=rules))
            samples[spec.label] += 1
        jobs.append(Job(row, answers, specs[name], known, own))
    return jobs


def _own(rows: Sequence[TaskRow], settings: Settings, *sources: Path | None) -> tuple[Path, ...]:
    files = {file for listed in {row.files for row in rows} for file in listed}
    files |= {file for source in sources if source for file in local_files(source)}
    store = Path(settings.store_url.removeprefix("file://")).expanduser()
    return (*files, *filter(None, [settings.file]), settings.home, settings.cache, store)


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
        logger.info(f"{path}: {others} rows are for other tasks, and are not used.")
    if lacking := sorted(names - set(found)):
        logger.warning(f"{path} has no row for {len(lacking)} tasks, such as {lacking[0]}; {otherwise}.")
    return {name: listed for name, listed in found.items() if name in names}


def require(rows: Sequence[TaskRow], purpose: str, *fields: str) -> None:
    keys = {"gold": "patch", "fail_to_pass": "FAIL_TO_PASS"}
    for row, field in product(rows, fields):
        if not getattr(row.answers(), field, None):
            raise InputError(
                f"{row.instance_id} has no `{keys[field]}`, which {purpose} needs. Add it, or use --ids."
            )
