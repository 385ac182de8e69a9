"""Plans the episodes of live training, and registers their tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from execcritic.client import plans
from execcritic.client.upload import register_all, registrations
from execcritic.inputs.tasks import TaskRow
from execcritic.protocol.names import Role
from execcritic.runs.budget import BudgetAllocator
from execcritic.settings import Settings
from execcritic.v1 import services_pb2 as api


def plan_assignments(
    roles: Sequence[Role], rows: Sequence[TaskRow], candidates: Path | None, settings: Settings
) -> list[tuple[Role, plans.Job]]:
    planned = [(role, one) for role in roles for one in plans.plan_training(rows, settings, role, candidates)]
    BudgetAllocator(settings.budget, settings.prices).require_prices(one.specs[0] for _, one in planned)
    return planned


async def assign(
    job: api.TrainingJob, planned: Sequence[tuple[Role, plans.Job]], harness: Any, scratch: Path
) -> None:
    await register_all(
        harness, list(registrations([one for _, one in planned], scratch, Path(job.out))), scratch
    )
    job.assignments.extend(api.Assignment(role=role, spec=one.specs[0]) for role, one in planned)
