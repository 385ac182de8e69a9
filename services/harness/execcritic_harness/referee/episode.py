"""Takes one episode from its request to its ending, by making the moves that `decide` names."""

import asyncio
import contextlib
import logging
import time
from functools import reduce

from kafka.errors import KafkaError

from execcritic import telemetry
from execcritic.bus.dispatcher import Inbox
from execcritic.bus.publisher import Publisher
from execcritic.bus.steps import Steps
from execcritic.bus.table import Table
from execcritic.errors import DiskFullError, OperationalError, as_operational
from execcritic.protocol.decide import Do, Move, decide, ending, followers
from execcritic.protocol.fold import fold
from execcritic.protocol.names import role_of
from execcritic.protocol.observations import observe
from execcritic.protocol.state import Seat, State
from execcritic.text import encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.executor import Executor, retried
from execcritic_harness.referee import rounds
from execcritic_harness.referee.desk import Desk
from execcritic_harness.referee.gate import Gate
from execcritic_harness.sandbox.interface import Environment

log = logging.getLogger(__name__)


class SilenceError(OperationalError):
    """Another service has not answered for as long as the harness waits."""


class Episode:
    def __init__(
        self,
        inbox: Inbox,
        publisher: Publisher,
        tasks: Table,
        policies: Table,
        executor: Executor,
        patience: float,
    ) -> None:
        self._inbox = inbox
        self._publisher = publisher
        self._tasks = tasks
        self._policies = policies
        self._executor = executor
        self._patience = patience
        self._desks: dict[str, Desk] = {}
        self._state = State()
        self._fault: ev.EpisodeEnded | None = None

    async def run(self) -> None:
        past = self._inbox.take()
        self._state = reduce(fold, past, self._state)
        parent = next(event.traceparent for event in past if event.HasField("episode_requested"))
        attributes = {
            "execcritic.episode_id": self._inbox.episode_id,
            "execcritic.run_id": self._inbox.run_id,
        }
        with telemetry.span("episode", attributes, parent=parent):
            try:
                await self._play()
            finally:
                await asyncio.gather(*(desk.close() for desk in self._desks.values()))
            assert self._state.ended
            for seat in self._state.seats.values():
                if seat.policy:
                    event = self._inbox.event(seat.name, seat.turns)
                    event.seat_closed.ending = self._state.ended.ending
                    await self._publisher.publish(event)

    async def _play(self) -> None:
        async with Steps[Move | None](self._inbox) as steps:
            while not self._state.ended:
                try:
                    await steps.advance(self._due(), self._make)
                except KafkaError:
                    raise
                except Exception as error:
                    if self._fault or not self._state.started:
                        raise
                    self._fault = _ending_of(error)
                self._state = reduce(fold, self._inbox.take(), self._state)

    def _due(self) -> list[Move | None]:
        """None stands for waiting to be admitted."""
        if self._fault:
            return [Move(Do.END, "", self._state.step)]
        if not self._inbox.admitted and not self._state.cancelled:
            return [None]
        return list(decide(self._state))

    async def _make(self, move: Move | None) -> None:
        if move is None:
            await self._inbox.admit()
            return
        state, event = self._state, self._inbox.event(move.seat, move.step)
        if move.do in (Do.ASK, Do.AWAIT_ORACLE):
            await self._ask(move, state)
            return
        with telemetry.span(
            move.do.name.lower(), {"execcritic.seat": move.seat, "execcritic.step": move.step}
        ):
            await retried(lambda: self._fill(event, move, state))
            await self._publisher.publish(event)

    async def _ask(self, move: Move, state: State) -> None:
        if move.do == Do.ASK:
            seat = state.seats[move.seat]
            event = self._inbox.event(seat.name, seat.turns)
            event.observed.CopyFrom(observe(state, seat))
            await self._publisher.publish(event)
        await asyncio.sleep(self._patience)
        who = f"{role_of(move.seat)} agent" if move.do == Do.ASK else "judge"
        raise SilenceError(f"the {who} did not answer in {self._patience:.0f} s. Check that it is running.")

    async def _fill(self, event: ev.Event, move: Move, state: State) -> None:
        if move.do == Do.START:
            assert state.requested
            task = (await self._tasks.get(state.requested.task_sha256)).task_registered.task
            event.episode_started.CopyFrom(ev.EpisodeStarted(spec=state.requested, task=task))
            await self._pin(event.episode_started.spec)
            return
        if move.do == Do.END:
            event.episode_ended.CopyFrom(self._fault or ending(state) or ev.EpisodeEnded())
            return
        started = time.monotonic()
        environment = await self._executor.environments.get(state.task.recipe)
        if move.do == Do.PREPARE:
            seconds = time.monotonic() - started
            prepared = ev.EnvironmentPrepared(
                recipe=environment.recipe,
                base_tree=environment.tree,
                seconds=seconds,
                stray_objects=environment.stray_objects,
            )
            event.environment_prepared.CopyFrom(prepared)
            return
        seat = state.seats[move.seat]
        desk = self._desks.setdefault(seat.name, Desk(self._executor, environment))
        if move.do == Do.EXECUTE:
            turn = state.turns[seat.name, seat.turns]
            event.turn_executed.CopyFrom(await desk.execute(seat, turn, state.spec.rules))
        elif move.do == Do.GATE:
            event.bundle_gated.CopyFrom(await self._gate(environment, state, seat, desk))
        elif seat.turns:
            checkout = await desk.checkout(seat)
            event.round_checked.CopyFrom(await rounds.check_workspace(self._executor, checkout, state))
        else:
            event.round_checked.CopyFrom(await rounds.check_supplied(self._executor, environment, state))

    async def _pin(self, spec: pb.EpisodeSpec) -> None:
        """A policy that was never published is left without a version, which ends the episode."""
        for policy in followers(spec):
            with contextlib.suppress(OperationalError):
                newest = (await self._policies.get(policy.follow)).policy_published
                policy.model, policy.version = newest.model, newest.version

    async def _gate(self, environment: Environment, state: State, seat: Seat, desk: Desk) -> ev.BundleGated:
        gate = Gate(self._executor, environment, state.spec.rules)
        if seat.submission:
            return await gate.submitted(
                await (await desk.checkout(seat)).patch(), seat.submission.submit_test
            )
        assert seat.source
        if seat.source.oracle:
            assert state.oracle
            return await gate.oracle(state.oracle.bundle)
        return await gate.supplied(seat.source.supplied)


def _ending_of(error: Exception) -> ev.EpisodeEnded:
    if not isinstance(error, OperationalError | OSError):
        log.error("unexpected failure", exc_info=error)
    fault = as_operational(error)
    kinds = {
        BuildError: pb.ENDING_ENVIRONMENT_FAILED,
        DiskFullError: pb.ENDING_DISK_FULL,
        SilenceError: pb.ENDING_SERVICE_SILENT,
    }
    return ev.EpisodeEnded(
        ending=kinds.get(type(fault), pb.ENDING_HARNESS_ERROR), detail=encodable(str(fault))
    )
