"""Plans the episodes of live training, and registers their tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from execcritic.client import plans
from execcritic.client.upload import register_all, registrations
from execcritic.inputs.tasks import TaskRow
from execcritic.protocol.names import Role
from execcritic.runs.budget import check_budget
from execcritic.runs.slots import completed
from execcritic.settings import Settings
from execcritic.v1 import services_pb2 as api
from execcritic.v1.episodes_pb2 import EpisodeSpec, TestSource

Assignments = Sequence[tuple[Role, plans.Plan]]


def plan_assignments(
    roles: Sequence[Role], rows: Sequence[TaskRow], candidates: Path | None, settings: Settings
) -> Assignments:
    return [(role, _plan(role, rows, candidates, settings)) for role in roles]


async def assign(job: api.TrainingJob, planned: Assignments, harness: Any, scratch: Path) -> None:
    """Registers the tasks, and gives the job one spec for each task and role."""
    for role, plan in planned:
        await register_all(harness, registrations(plan, scratch, Path(job.out)), scratch)
        firsts: dict[str, EpisodeSpec] = {}
        for spec in completed(plan.spec):
            firsts.setdefault(spec.instance_id, spec)
        job.assignments.extend(api.Assignment(role=role, spec=spec) for spec in firsts.values())


def _plan(role: Role, rows: Sequence[TaskRow], candidates: Path | None, settings: Settings) -> plans.Plan:
    """Plans episodes whose models are the training job's newest."""
    plans.require(rows, "training", "gold", *(["fail_to_pass"] if role == "repair" else []))
    tests = settings.train.tests if role == "repair" else "generate"
    plan = plans.plan_run(rows, settings, tests, None, candidates, 1, None if role == "repair" else role)
    # A test model that is named apart writes the repair agent's tests, and is not trained.
    trains_tests, spec = role == "test" or not settings.test_model, plan.spec
    for policy in (spec.repair_policy, *([spec.test_policy] if trains_tests else [])):
        if policy.model:
            policy.follow, policy.temperature = "this job", settings.temperature or 1.0
    policies = [
        TestSource(policy=policy) for policy in (spec.repair_policy, spec.test_policy) if policy.model
    ]
    check_budget(spec.budget, [EpisodeSpec(tests=policies)])
    return plan
