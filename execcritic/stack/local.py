"""A whole ExecCritic on this machine: the broker and the services, each a process with its own user."""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from kafka.errors import KafkaError
from pydantic import BaseModel, SecretStr

from execcritic.bus import connection
from execcritic.bus.provision import provision
from execcritic.bus.topics import HARNESS, JUDGE, REPAIR_AGENT, TEST_AGENT, USERS
from execcritic.errors import OperationalError, require_space
from execcritic.files import remove, write_whole
from execcritic.private import make_own_folders, make_private
from execcritic.protocol.names import Role
from execcritic.service.auth import open_own_channel
from execcritic.service.credentials import Credentials
from execcritic.settings import KafkaSettings, Settings
from execcritic.stack import broker, downloads, processes
from execcritic.stack.preflight import check_sandbox
from execcritic.stack.services import AGENT_OF as AGENT_OF
from execcritic.stack.services import start_service

SERVICES = (HARNESS, JUDGE, TEST_AGENT, REPAIR_AGENT)
KAFKA = "kafka"
UP = "up"
"""The name of the stack that `execcritic up` starts."""
START_SECONDS = 180


class _State(BaseModel):
    passwords: dict[str, str]
    addresses: dict[str, str] = {}
    children: dict[str, processes.Child] = {}
    endpoints: dict[Role, str] = {}
    """A hash of each agent's URL and key."""
    backend: str = ""
    certificate: str = ""
    """The one that its services present."""
    partitions: int = broker.PARTITIONS


class Stack:
    def __init__(self, settings: Settings, name: str) -> None:
        self.folder = settings.home / "stacks" / name
        self._settings = settings
        self._file = self.folder / "stack.json"
        if self._file.exists():
            self._state = _State.model_validate_json(self._file.read_bytes())
        else:
            passwords = {user: secrets.token_hex(24) for user in (broker.ADMIN, *USERS)}
            # Each service has one replica, and one partition lets its events share a write to the disk.
            self._state = _State(passwords=passwords, partitions=1)

    @property
    def addresses(self) -> dict[str, str]:
        return self._state.addresses

    @property
    def children(self) -> dict[str, processes.Child]:
        return self._state.children

    @property
    def running(self) -> bool:
        return bool(self.children) and all(child.process() for child in self.children.values())

    @property
    def trusted(self) -> bool:
        """Tells whether its services hold the credentials that are now in `home`."""
        return self._state.certificate == Credentials(self._settings.home).certificate.decode()

    def channel(self, name: str) -> grpc.aio.Channel:
        if not self.trusted:
            raise OperationalError(
                f"the stack in {self.folder} does not hold this user's credentials. "
                "Run `execcritic down` and `execcritic up`; its open episodes then go on."
            )
        return open_own_channel(self.addresses[name], self._settings.home)

    async def healthy(self, name: str, seconds: float = 1) -> bool:
        async with self.channel(name) as channel:
            return not await unhealthy(channel, seconds)

    def suits(self, roles: Iterable[Role]) -> bool:
        same_sandbox = self._state.backend == self._settings.sandbox.backend
        return self.running and same_sandbox and all(map(self._serves, roles))

    def _serves(self, role: Role) -> bool:
        """Tells whether its agent would call the model that the settings ask for, if they ask for one."""
        endpoint = self._settings.endpoint(role)
        return not (endpoint.url or endpoint.api_key) or self._state.endpoints.get(role) == self._digest(role)

    def login(self, user: str) -> KafkaSettings:
        password = SecretStr(self._state.passwords[user])
        return KafkaSettings(
            bootstrap=self.addresses[KAFKA],
            user=user,
            password=password,
            instance_id=user,
            connect_seconds=2 * START_SECONDS,
        )

    async def start(self, services: Sequence[str], die_with_parent: bool) -> None:
        """Starts the broker and `services`, and returns once all of them serve."""
        self.stop()
        require_space(self.folder, self._settings.cache)
        if HARNESS in services and not downloads.has_jars(self._settings):
            await check_sandbox(self._settings)  # A machine that has none is spared the download.
        self._make_folders()
        controller, *free = processes.free_addresses(len(services) + 2)
        self._state.addresses = dict(zip((KAFKA, *services), free, strict=True))
        self._state.endpoints = {role: self._digest(role) for role in AGENT_OF}
        self._state.backend = self._settings.sandbox.backend
        self._state.certificate = Credentials(self._settings.home).certificate.decode()
        self._save()
        try:
            await self._launch(services, controller, die_with_parent)
            deadline = time.monotonic() + START_SECONDS
            while not await asyncio.to_thread(self._provision):
                await self._pause(KAFKA, deadline)
            for name in services:
                while not await self.healthy(name):
                    await self._pause(name, deadline)
        except BaseException as error:
            died = [name for name, child in self.children.items() if not child.process()]
            self.stop()
            if isinstance(error, OperationalError) and {HARNESS, JUDGE} & set(died):
                await check_sandbox(self._settings)  # The likeliest cause, in its own words.
            raise

    def start_service(self, name: str, die_with_parent: bool, env: Mapping[str, str] | None = None) -> None:
        """Starts one service. `env` is added to what the stack gives it."""
        settings = self._settings.model_copy(
            update={"kafka": self.login(name), "listen": self.addresses[name]}
        )
        self.children[name] = start_service(name, settings, self.folder / f"{name}.log", die_with_parent, env)
        self._save()

    def check(self) -> None:
        """Raises if a process has died."""
        for name, child in self.children.items():
            if not child.process():
                require_space(self.folder)
                raise OperationalError(f"{name} stopped. The end of {child.log}:\n{child.log_tail()}")

    def stop(self, keep: bool = True) -> None:
        """Stops the services and then the broker. Without `keep`, it deletes the topics too."""
        processes.stop([child for name, child in self.children.items() if name != KAFKA])
        processes.stop([child for name, child in self.children.items() if name == KAFKA], gently=keep)
        self.children.clear()
        if not keep:
            remove(self.folder)

    async def _launch(self, services: Sequence[str], controller: str, die_with_parent: bool) -> None:
        """Starts every process. All wait for the broker, so the services load on the cores that it leaves."""

        async def start_broker() -> None:
            passwords = self._state.passwords
            properties = broker.single_node(self.addresses[KAFKA], controller, passwords[broker.ADMIN])
            self.children[KAFKA] = await broker.start(
                self.folder, properties, passwords, self._settings, die_with_parent
            )
            self._save()

        def loading() -> int:
            """Counts the services that have not logged yet, which they do once their imports are done."""
            started = (self.children[name] for name in services if name in self.children)
            return sum(not child.log.stat().st_size for child in started)

        def broker_is_starting() -> bool:
            failed = starting.done() and starting.exception()
            return not failed and not processes.listening(self.addresses[KAFKA])

        spare_cores = max((os.cpu_count() or 1) - 1, 1)
        starting, deadline = asyncio.create_task(start_broker()), time.monotonic() + START_SECONDS
        try:
            for name in services:
                while loading() >= spare_cores and broker_is_starting() and time.monotonic() < deadline:
                    self.check()
                    await asyncio.sleep(0.05)
                self.start_service(name, die_with_parent)
            await processes.checking(starting, self.check)
        finally:
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)

    def _make_folders(self) -> None:
        make_own_folders(self._settings)
        if "://" not in (store := self._settings.store_url.removeprefix("file://")):
            make_private(Path(store).expanduser() / "bases")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def _pause(self, waiting_for: str, deadline: float) -> None:
        self.check()
        if time.monotonic() > deadline:
            log = self.children[waiting_for].log
            raise OperationalError(f"{waiting_for} was not ready after {START_SECONDS} s. See {log}.")
        await asyncio.sleep(0.1)

    def _provision(self) -> bool:
        if not processes.listening(self.addresses[KAFKA]):
            return False
        try:
            with connection.admin(self.login(broker.ADMIN)) as admin:
                provision(admin, self._state.partitions)
        except KafkaError:
            return False
        return True

    def _digest(self, role: Role) -> str:
        endpoint = self._settings.endpoint(role)
        key = endpoint.api_key.get_secret_value() if endpoint.api_key else ""
        return hashlib.sha256(
            f"{self._state.passwords[broker.ADMIN]} {endpoint.url} {key}".encode()
        ).hexdigest()

    def _save(self) -> None:
        write_whole(self._file, self._state.model_dump_json().encode())


async def unhealthy(channel: grpc.aio.Channel, seconds: float) -> str:
    """Returns why no service answers there in that time, or an empty string if one does."""
    deadline = time.monotonic() + seconds
    stub: Any = health_pb2_grpc.HealthStub(channel)
    while True:
        try:
            answer = await stub.Check(health_pb2.HealthCheckRequest(), timeout=seconds)
            fault = "" if answer.status == health_pb2.HealthCheckResponse.SERVING else "it is not ready"
        except grpc.aio.AioRpcError as error:
            fault = str(error.details())
        if not fault or time.monotonic() > deadline:
            return fault
        await asyncio.sleep(0.05)
