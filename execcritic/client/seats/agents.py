"""Reaches a role's agent services. Each replica has its own share of the seats, so all are asked."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from execcritic.errors import InputError, OperationalError
from execcritic.protocol.names import Role
from execcritic.service.auth import as_error, open_channel, open_own_channel
from execcritic.settings import Settings
from execcritic.stack.processes import Child
from execcritic.v1.seats_pb2_grpc import SeatServiceStub

OUTAGE_SECONDS = 45
"""Longer than Kafka takes, by default, to give a dead replica's partitions to another."""
RETRY_SECONDS = 0.5

Code = grpc.StatusCode
T = TypeVar("T")
Call = Callable[[Any], Awaitable[T]]

_PASSING = (Code.UNAVAILABLE, Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.INTERNAL)


class NoSuchSeatError(InputError):
    """Every replica answered, and none has it."""


class VoidTicketError(InputError):
    """The seat was left, or someone else has taken it."""


class Agents:
    def __init__(self, settings: Settings, role: Role, cluster: str) -> None:
        self._settings = settings
        self._role = role
        self._cluster = cluster

    def addresses(self) -> list[str]:
        """Looks the agents up.

        A stack that is started again has new ports, so this is read for each attempt.
        """
        if self._cluster:
            return [address.strip() for address in self._cluster.split(",") if address.strip()]
        found, name = [], f"{self._role}-agent"
        for path in sorted((self._settings.home / "stacks").glob("*/stack.json")):
            with contextlib.suppress(FileNotFoundError):
                stack = json.loads(path.read_bytes())
                if name in stack["children"] and Child(**stack["children"][name]).process():
                    found.append(stack["addresses"][name])
        return found

    async def each(self, call: Call[T]) -> list[T]:
        try:
            return [await self._ask(address, call) for address in self._some()]
        except grpc.aio.AioRpcError as error:
            raise self._unreachable(error) from None

    async def first(self, call: Call[T], seconds: float) -> T:
        """Returns the answer of the replica that has the seat.

        It tries for `seconds` after a first failure.
        """
        deadline, fault = None, Exception()
        while True:
            try:
                return await self._sweep(call)
            except (NoSuchSeatError, OperationalError) as error:
                deadline, fault = deadline or time.monotonic() + seconds, error
            if time.monotonic() >= deadline:
                raise fault
            await asyncio.sleep(RETRY_SECONDS)

    async def _sweep(self, call: Call[T]) -> T:
        fault: Exception = NoSuchSeatError()
        for address in self._some():
            try:
                return await self._ask(address, call)
            except grpc.aio.AioRpcError as error:
                fault = fault if error.code() == Code.NOT_FOUND else self._unreachable(error)
        raise fault

    async def _ask(self, address: str, call: Call[T]) -> T:
        settings = self._settings
        channel = (
            open_channel(address, settings) if self._cluster else open_own_channel(address, settings.home)
        )
        async with channel:
            try:
                return await call(SeatServiceStub(channel))
            except grpc.aio.AioRpcError as error:
                if error.code() in (Code.NOT_FOUND, *_PASSING):
                    raise
                if error.code() == Code.PERMISSION_DENIED:
                    raise VoidTicketError(f"{error.details()} Take a seat again.") from None
                if error.code() == Code.UNIMPLEMENTED:
                    raise InputError(
                        f"{address} has no seats. Give --cluster the address of the {self._role} agent's "
                        f"service, not the harness's, or set agents.{self._role}."
                    ) from None
                raise as_error(error, f"the {self._role} agent") from None

    def _some(self) -> list[str]:
        if not (addresses := self.addresses()):
            raise OperationalError(
                f"no {self._role} agent is running under {self._settings.home}. Start or resume a run with "
                f"--seats {self._role}, or give --cluster."
            )
        return addresses

    def _unreachable(self, error: grpc.aio.AioRpcError) -> OperationalError:
        return OperationalError(
            f"the {self._role} agent does not answer ({error.details()}). "
            "Run the same command again: no turn is ever run twice."
        )
