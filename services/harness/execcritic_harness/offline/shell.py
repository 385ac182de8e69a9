"""Opens a seat's workspace as it was at a recorded step."""

import contextlib
from collections.abc import AsyncIterator, Callable

from execcritic.errors import InputError
from execcritic.logs import Episode, Log, Step, require_played
from execcritic.protocol.names import REPAIR_SEAT, seat_named
from execcritic.settings import Settings
from execcritic_harness.execution.supplied import apply_supplied
from execcritic_harness.offline.replay import open_executor, store_base
from execcritic_harness.referee.step_executor import StepExecutor
from execcritic_harness.sandbox.interface import Outcome, SandboxJob, Workspace


def choose_seat(episode: Episode, step: Step, seat: str | None) -> str:
    """Returns the seat that was asked for, or else the step's own."""
    seats = step.after.seats
    default = step.event.seat or (REPAIR_SEAT if REPAIR_SEAT in seats else next(iter(seats), ""))
    name = seat_named(seat) if seat else default
    if name not in seats:
        raise InputError(f"{episode.id} has no seat {name}. It has: {', '.join(seats) or 'none'}.")
    return name


async def run_command(
    log: Log, episode: Episode, step: Step, name: str, settings: Settings, command: str
) -> Outcome:
    """Runs one command in the workspace of the seat `name`."""
    async with _open_workspace(log, episode, step, name, settings) as workspace:
        return await workspace.run(SandboxJob(command, step.after.spec.rules.test_seconds))


async def run_shell(
    log: Log, episode: Episode, step: Step, name: str, settings: Settings, ready: Callable[[], None]
) -> int:
    """Gives the terminal a shell there, and returns its exit status. `ready` is called just before."""
    async with _open_workspace(log, episode, step, name, settings) as workspace:
        ready()
        return workspace.shell()


@contextlib.asynccontextmanager
async def _open_workspace(
    log: Log, episode: Episode, step: Step, name: str, settings: Settings
) -> AsyncIterator[Workspace]:
    require_played(episode)
    store_base(log, episode, settings)
    seat = step.after.seats[name]
    async with open_executor(settings) as executor:
        steps = StepExecutor(executor)
        try:
            checkout = await (await steps.workspace(step.after, name)).checkout(seat)
            if seat.gates and not seat.policy:
                await apply_supplied(checkout, seat.gates[-1].bundle.patch)
            yield checkout.workspace
        finally:
            await steps.close()
