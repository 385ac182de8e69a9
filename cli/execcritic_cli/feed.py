"""Keeps a rollout log up with a harness. Any replica will do, so a lost connection is only a pause."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import grpc

from execcritic.rollouts import LogWriter
from execcritic.v1 import services_pb2 as api
from execcritic.v1.events_pb2 import Event
from execcritic_cli.stack.connect import Harness
from execcritic_cli.stack.processes import checking

OUTAGE_SECONDS = 300

T = TypeVar("T")

# UNKNOWN is what a harness answers when its own call to Kafka fails.
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.CANCELLED,
)


async def despite_outages(attempt: Callable[[], Awaitable[T]], harness: Harness) -> T:
    """`attempt` must be safe to repeat."""
    deadline = None
    while True:
        try:
            return await checking(attempt(), harness.check)
        except grpc.aio.AioRpcError as error:
            deadline = deadline or time.monotonic() + OUTAGE_SECONDS
            if error.code() not in _PASSING or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.5)
        harness.check()


class Feed:
    def __init__(self, harness: Harness, log: LogWriter, from_beginning: bool = False) -> None:
        self._harness = harness
        self._log = log
        self._from_beginning = from_beginning
        self._stream: Any = None
        self.caught_up = False

    async def catch_up(self) -> None:
        """Takes in all that the topics hold now."""
        self.close()
        while not self.caught_up:
            await self.read()

    async def read(self) -> list[Event]:
        """Waits for more, and returns what is new to the log."""
        log, response = self._log, await despite_outages(self._next, self._harness)
        if response.cursor.cluster_id != log.cursor.cluster_id:
            for name in [name for name, rollout in log.rollouts.items() if not rollout.complete]:
                log.supersede(name)  # The topics that held it are out of reach.
        self.caught_up, self._from_beginning = response.caught_up, False
        return log.append(response.events, response.cursor)

    def close(self) -> None:
        if self._stream:
            self._stream.cancel()
        self._stream, self.caught_up = None, False

    async def _next(self) -> api.StreamLogResponse:
        log = self._log
        request = api.StreamLogRequest(
            run_id=log.run_id, cursor=log.cursor, from_beginning=self._from_beginning
        )
        self._stream = self._stream or self._harness.stub.StreamLog(request)
        try:
            while not isinstance(response := await self._stream.read(), api.StreamLogResponse):
                self._stream = self._harness.stub.StreamLog(request)
        except grpc.aio.AioRpcError:
            self.close()
            raise
        return response
