"""Keeps a rollout log up with a harness. Any replica will do, so a lost connection is only a pause."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import grpc

from execcritic.client.connect import Harness
from execcritic.errors import InputError
from execcritic.logs.store import LogWriter
from execcritic.protocol.decide import awaits_judgement
from execcritic.runs.slots import other_attempt
from execcritic.stack.processes import checking
from execcritic.v1 import services_pb2 as api
from execcritic.v1.events_pb2 import Event

OUTAGE_SECONDS = 300

T = TypeVar("T")

# UNKNOWN is what a harness answers when its own call to Kafka fails.
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.CANCELLED,
)


async def with_retries(attempt: Callable[[], Awaitable[T]], harness: Harness) -> T:
    """Repeats a call while the harness is away. `attempt` must be safe to repeat."""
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


class Stream:
    """A StreamLog call that is made again when it breaks. `request` says from where."""

    def __init__(self, harness: Harness, request: Callable[[], api.StreamLogRequest]) -> None:
        self._harness = harness
        self._request = request
        self._call: Any = None

    async def read(self) -> api.StreamLogResponse:
        return await with_retries(self._next, self._harness)

    def close(self) -> None:
        if self._call:
            self._call.cancel()
        self._call = None

    async def _next(self) -> api.StreamLogResponse:
        while True:
            self._call = self._call or self._harness.stub.StreamLog(self._request())
            try:
                response = await self._call.read()
            except grpc.aio.AioRpcError:
                self.close()
                raise
            if isinstance(response, api.StreamLogResponse):
                return response
            self.close()


class Feed:
    """Appends a run's events to its log. An attempt that a later one replaces is moved out of the results."""

    def __init__(
        self, harness: Harness, log: LogWriter, from_beginning: bool = False, may_move: bool = True
    ) -> None:
        """With `may_move`, the run goes on in any cluster, and gives up episodes that are open in another."""
        self.listener: Callable[[Sequence[Event]], None] = lambda events: None
        """Is given the events that are new to the log."""
        self.caught_up = False
        self._address = harness.address
        self._log = log
        self._from_beginning = from_beginning
        self._may_move = may_move
        self._stream = Stream(harness, self._request)

    async def catch_up(self, from_beginning: bool = False) -> None:
        """Takes in all that the topics hold now."""
        self.close()
        self._from_beginning |= from_beginning
        while not self.caught_up:
            await self.read()

    async def finish(self) -> None:
        """Takes in the rest of a run that is done."""
        await self.catch_up()
        log = self._log
        # The judge can outlast a run that took the episode over from its log.
        while any(one.state.ended and awaits_judgement(one.state) for one in log.rollouts.values()):
            await self.read()
        for name in [name for name in log.rollouts if self._is_replaced(name)]:
            log.supersede(name)

    async def read(self) -> None:
        """Waits for more."""
        log, response = self._log, await self._stream.read()
        if not self._may_move:
            require_cluster(log.cursor, response.cursor, log.folder, self._address)
        if response.cursor.cluster_id != log.cursor.cluster_id:
            for name in [name for name, rollout in log.rollouts.items() if not rollout.complete]:
                log.supersede(name)  # The topics that held it are out of reach.
        self.caught_up, self._from_beginning = response.caught_up, False
        self.listener(events := log.append(response.events, response.cursor))
        # Topics are read side by side, so an attempt's last events can come after the next one's first.
        for name in {
            other for event in events for other in (event.episode_id, other_attempt(event.episode_id, -1))
        }:
            if name in log.rollouts and self._is_replaced(name) and log.rollouts[name].complete:
                log.supersede(name)

    def _is_replaced(self, name: str) -> bool:
        later = other_attempt(name, 1)
        return bool(later) and (later in self._log.rollouts or self._log.was_superseded(later))

    def close(self) -> None:
        self._stream.close()
        self.caught_up = False

    def _request(self) -> api.StreamLogRequest:
        log = self._log
        return api.StreamLogRequest(run_id=log.run_id, cursor=log.cursor, from_beginning=self._from_beginning)


def require_cluster(ours: api.Cursor, theirs: api.Cursor, folder: Path, address: str) -> None:
    if ours.cluster_id not in ("", theirs.cluster_id):
        raise InputError(f"{folder} was not run by the harness at {address}. Give the --cluster that ran it.")
