"""Finds the harness that a command will use: a cluster's, the one that `up` started, or one of its own."""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass

from execcritic.bus.topics import HARNESS, JUDGE
from execcritic.errors import InputError, OperationalError
from execcritic.protocol.names import Role
from execcritic.rollouts import LogWriter
from execcritic.settings import DEFAULT_ENDPOINT, Settings
from execcritic_cli.stack.local import AGENT_OF, Stack, healthy
from execcritic_cli.terminal import note
from execcritic_harness.sandbox.locate import open_sandbox

UP = "up"


@dataclass(frozen=True)
class Harness:
    address: str
    check: Callable[[], None] = lambda: None
    """Raises if a process behind it has died."""


@contextlib.asynccontextmanager
async def connect(
    settings: Settings, log: LogWriter, roles: Collection[Role], judged: bool
) -> AsyncIterator[Harness]:
    if settings.cluster:
        if any(settings.endpoint(role).url for role in roles):
            raise InputError(
                "a cluster's agents hold their own endpoints. Leave out the model's URL, or --cluster."
            )
        if not await healthy(settings.cluster, seconds=10):
            raise OperationalError(f"no harness is serving at {settings.cluster}. Check --cluster.")
        yield Harness(settings.cluster)
        return
    shared, own = Stack(settings, UP), Stack(settings, log.run_id)
    if shared.suits(roles) and not own.folder.exists():
        yield Harness(shared.addresses[HARNESS], shared.check)
        return
    await check_models(settings, roles)
    await check_sandbox(settings)
    services = [HARNESS, *([JUDGE] if judged else []), *(AGENT_OF[role] for role in sorted(roles))]
    note(f"Starting Kafka, {', '.join(services)}")
    await own.start(services, tethered=True)
    keep = True
    try:
        yield Harness(own.addresses[HARNESS], own.check)
        # Open episodes go on from these topics when the command is run again.
        keep = not all(rollout.complete for rollout in log.rollouts.values())
    finally:
        own.stop(keep)


async def check_sandbox(settings: Settings) -> None:
    async with open_sandbox(settings):
        pass


async def check_models(settings: Settings, roles: Collection[Role]) -> None:
    names = {"test": settings.test_endpoint, "repair": settings.repair_endpoint}
    for role in roles:
        if names[role] not in (DEFAULT_ENDPOINT, *settings.endpoints):
            raise InputError(
                f"there is no endpoint {names[role]!r}. Add it under `endpoints` in the settings."
            )
    for endpoint in {settings.endpoints.get(names[role]) or settings.endpoint(role) for role in roles}:
        from execcritic.agent.model import Model, UnavailableError

        async with contextlib.aclosing(Model(endpoint, settings)) as model:
            try:
                await model.check()
            except UnavailableError as error:
                raise OperationalError(str(error)) from None
