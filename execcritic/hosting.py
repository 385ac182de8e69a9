"""What every service does: reach Kafka, serve gRPC with health and reflection, and stop on a signal."""

import asyncio
import contextlib
import ipaddress
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from execcritic import telemetry
from execcritic.bus import connection
from execcritic.bus.dispatcher import Dispatcher
from execcritic.bus.publisher import Publisher
from execcritic.bus.topics import TOPICS
from execcritic.errors import InputError, OperationalError
from execcritic.rpc import CHANNEL_OPTIONS
from execcritic.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """What a service is built from."""

    settings: Settings
    server: grpc.aio.Server
    publisher: Publisher
    cluster_id: str


@dataclass(frozen=True)
class Service:
    api: str
    """The full name of its gRPC service."""
    dispatcher: Dispatcher | None
    background: Sequence[Callable[[], Coroutine[None, None, None]]] = ()


Build = Callable[[Host, contextlib.AsyncExitStack], Awaitable[Service]]


def serve(user: str, settings: Settings, build: Build) -> None:
    if not settings.kafka.bootstrap:
        raise InputError(
            "a service needs a broker: set EXECCRITIC_KAFKA__BOOTSTRAP and EXECCRITIC_KAFKA__PASSWORD. "
            "`execcritic up` starts a broker and all the services."
        )
    require_loopback(settings.listen)
    kafka = settings.kafka.model_copy(update={"user": settings.kafka.user or user})
    settings = settings.model_copy(update={"kafka": kafka})
    telemetry.configure(user)
    cluster_id = connection.await_topics(kafka, [t.name for t in TOPICS if user in t.readers + t.writers])
    with contextlib.closing(Publisher(kafka, user)) as publisher, contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_run(settings, publisher, cluster_id, build))


async def _run(settings: Settings, publisher: Publisher, cluster_id: str, build: Build) -> None:
    main = asyncio.current_task()
    assert main
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main.cancel)
    server = grpc.aio.server(options=[*CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)])
    async with contextlib.AsyncExitStack() as resources:
        service = await build(Host(settings, server, publisher, cluster_id), resources)
        await _host(settings, server, service)


async def _host(settings: Settings, server: grpc.aio.Server, service: Service) -> None:
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service.api, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        port = server.add_insecure_port(settings.listen)
    except RuntimeError:
        raise OperationalError(f"cannot listen on {settings.listen}. Choose a free port.") from None

    async def report(status: int) -> None:
        for name in ("", service.api):
            await checks.set(name, status)

    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    await server.start()
    try:
        async with asyncio.TaskGroup() as tasks:
            for job in service.background:
                tasks.create_task(job())
            if service.dispatcher:
                tasks.create_task(service.dispatcher.run())
                await service.dispatcher.ready.wait()
            await report(health_pb2.HealthCheckResponse.SERVING)
            log.info("serving %s on port %d", service.api, port)
            await asyncio.Future()
    except ExceptionGroup as failures:
        raise OperationalError(f"lost Kafka: {failures.exceptions[0]!r}") from failures
    finally:
        await server.stop(grace=0)


def require_loopback(address: str) -> None:
    host = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    raise InputError(f"cannot listen on {address}: the APIs have no authentication. Use 127.0.0.1:PORT.")
