"""Runs a command's episodes on a harness, and keeps the rollout log. Running it again resumes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from execcritic.client.connect import connect, connect_existing
from execcritic.client.driver import OUTAGES_IN_A_ROW as OUTAGES_IN_A_ROW
from execcritic.client.driver import OUTPUT_SECONDS as OUTPUT_SECONDS
from execcritic.client.driver import Driver, stem_of
from execcritic.client.driver import Slot as Slot
from execcritic.client.earlier_bases import EarlierBases
from execcritic.client.plans import Job
from execcritic.client.upload import registrations
from execcritic.errors import InputError, require_space
from execcritic.logs.outputs import write_outputs
from execcritic.logs.store import LogWriter, States
from execcritic.protocol.names import Role, roles_of
from execcritic.protocol.results import masked
from execcritic.protocol.state import State
from execcritic.runs.budget import BudgetAllocator
from execcritic.settings import Settings
from execcritic_cli.render.progress import Progress

logger = logging.getLogger(__name__)

RESUME = "Finished episodes are kept. Run the same command again to resume."


def run_jobs(jobs: Sequence[Job], out: Path, settings: Settings, detach: bool = False) -> Mapping[str, State]:
    """Returns the state of each episode that was asked for, by its id. Detached, it returns none."""
    return run_slots(lambda log: _slots(jobs, log), out, settings, detach)


def run_slots(
    make: Callable[[LogWriter], Iterable[Slot]], out: Path, settings: Settings, detach: bool = False
) -> Mapping[str, State]:
    require_space(out)
    with contextlib.closing(LogWriter(out)) as log:
        slots = list(make(log))
        open_slots = [slot for slot in slots if not _finished(slot, log)]
        if len(open_slots) < len(slots):
            logger.info(
                f"{len(slots) - len(open_slots)} of {len(slots)} episodes are already finished in {out}"
            )
        try:
            if open_slots:
                progress = None if detach else Progress(len(open_slots), step_by_step=len(slots) == 1)
                asyncio.run(_run(open_slots, log, settings, progress))
        except BaseException as error:
            error.add_note(RESUME)
            with contextlib.suppress(OSError):
                write_outputs(log, settings.rewards)
            raise
        write_outputs(log, settings.rewards)
        names = [] if detach else [slot.attempt(log) for slot in slots]
        return States(log.rollouts, names)


def _slots(jobs: Sequence[Job], log: LogWriter) -> Iterator[Slot]:
    earlier = EarlierBases(log)
    for job, registration in zip(jobs, registrations(jobs, log.folder), strict=True):
        yield from (earlier.kept(Slot(registration, spec, stem_of(spec, log)), job) for spec in job.specs)


def _finished(slot: Slot, log: LogWriter) -> bool:
    rollout = log.rollouts.get(slot.attempt(log))
    if not rollout or not rollout.complete or masked(rollout.state):
        return False
    before = rollout.state.requested
    assert before
    spec = slot.asked_as(before)
    if changed := [
        f.name for f in before.DESCRIPTOR.fields if getattr(before, f.name) != getattr(spec, f.name)
    ]:
        what = ", ".join(name.removesuffix("_sha256") for name in changed)
        raise InputError(
            f"{log.folder} holds a finished episode of {before.instance_id} with a different {what}. "
            "Use the same inputs to resume, or another --out."
        )
    return True


async def _run(slots: Sequence[Slot], log: LogWriter, settings: Settings, progress: Progress | None) -> None:
    """With no progress to show, it only asks for the episodes."""
    # Episodes that an earlier command left open go on too, so their agents are needed as well.
    left_open = [r.state.requested for r in log.rollouts.values() if not r.complete and r.state.requested]
    specs = [*(slot.spec for slot in slots), *left_open]
    roles: set[Role] = {"test" for spec in specs if any(s.HasField("policy") for s in spec.tests)}
    roles |= {"repair" for spec in specs if spec.HasField("repair_policy")}
    for role in roles_of(settings.seats or ""):
        logger.info(f"Waiting for players: execcritic seat {role} take")
    allocator = BudgetAllocator(settings.budget, settings.prices)
    allocator.require_prices(specs)
    judged = any(spec.answers_sha256 for spec in specs)
    async with (
        connect(settings, log, roles, judged) if progress else connect_existing(settings, roles) as harness
    ):
        driver = Driver(harness, log, settings, allocator)
        with contextlib.closing(driver), progress or contextlib.nullcontext():
            await (driver.follow(slots, progress) if progress else driver.submit(slots))
