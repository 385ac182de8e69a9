"""Finds the harness that a command will use: a cluster's, the one that `up` started, or one of its own."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from typing import Any

import grpc

from execcritic.agent.preflight import check_models
from execcritic.bus.topics import HARNESS, JUDGE
from execcritic.errors import InputError, OperationalError
from execcritic.logs.store import LogWriter
from execcritic.protocol.names import Role
from execcritic.service.auth import as_error, open_channel
from execcritic.settings import Settings
from execcritic.stack.local import UP, Stack, unhealthy
from execcritic.stack.services import AGENT_OF
from execcritic.v1.services_pb2_grpc import HarnessServiceStub

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Harness:
    address: str
    check: Callable[[], None] = lambda: None
    """Raises if a process behind it has died."""
    stub: Any = None


@contextlib.asynccontextmanager
async def connect(
    settings: Settings, log: LogWriter, roles: Collection[Role], judged: bool
) -> AsyncIterator[Harness]:
    own = Stack(settings, log.run_id)
    if settings.cluster or (Stack(settings, UP).suits(roles) and not own.folder.exists()):
        async with connect_existing(settings, roles) as harness:
            yield harness
        return
    await check_models(settings, roles)
    services = [HARNESS, *([JUDGE] if judged else []), *(AGENT_OF[role] for role in sorted(roles))]
    logger.info(f"Starting Kafka, {', '.join(services)}")
    await own.start(services, die_with_parent=True)
    keep = True
    try:
        async with _reaching(own.addresses[HARNESS], own.channel(HARNESS), own.check) as harness:
            yield harness
        # Open episodes go on from these topics when the command is run again.
        keep = not all(rollout.complete for rollout in log.rollouts.values())
    finally:
        await asyncio.to_thread(own.stop, keep)


@contextlib.asynccontextmanager
async def connect_existing(settings: Settings, roles: Collection[Role] = ()) -> AsyncIterator[Harness]:
    """Connects to a harness that outlives the command."""
    if settings.cluster:
        if any(settings.endpoint(role).url for role in roles):
            raise InputError(
                "a cluster's agents hold their own endpoints. Leave out the model's URL, or --cluster."
            )
        if fault := await unhealthy(channel := open_channel(settings.cluster, settings), 10):
            await channel.close()
            raise OperationalError(
                f"no harness is serving at {settings.cluster} ({fault}). Check --cluster and tls.ca_file."
            )
        reached = _reaching(settings.cluster, channel)
    else:
        shared = Stack(settings, UP)
        if not (shared.suits(roles) if roles else shared.running):
            raise InputError(
                "this needs a harness that stays up. Give --cluster, or run `execcritic up` first."
            )
        reached = _reaching(shared.addresses[HARNESS], shared.channel(HARNESS), shared.check)
    async with reached as harness:
        yield harness


@contextlib.asynccontextmanager
async def _reaching(
    address: str, channel: grpc.aio.Channel, check: Callable[[], None] = lambda: None
) -> AsyncIterator[Harness]:
    async with channel:
        try:
            yield Harness(address, check, HarnessServiceStub(channel))
        except grpc.aio.AioRpcError as error:
            check()
            raise as_error(error, f"the harness at {address}") from None
