"""The judge. It reads episodes and answers, and writes judgements. No agent can read any of the three."""

import contextlib
import logging
import time
from functools import reduce
from typing import Any, Literal

import grpc

from execcritic.bus.dispatcher import Dispatcher
from execcritic.bus.inbox import Inbox
from execcritic.bus.spans import note_arrival
from execcritic.bus.steps import Steps
from execcritic.bus.table import Table
from execcritic.bus.topics import JUDGE
from execcritic.errors import OperationalError, as_operational
from execcritic.protocol.fold import fold
from execcritic.protocol.names import MASKING
from execcritic.protocol.state import State
from execcritic.service import hosting, metrics, tracing
from execcritic.settings import Settings
from execcritic.text import encodable
from execcritic.v1 import events_pb2 as ev
from execcritic.v1 import services_pb2 as api
from execcritic.v1.episodes_pb2 import Bundle, EpisodeSpec
from execcritic.v1.services_pb2_grpc import JudgeServiceServicer, add_JudgeServiceServicer_to_server
from execcritic_harness.execution.executor import Executor
from execcritic_harness.execution.memo import Memo
from execcritic_harness.judge.checking import check_task
from execcritic_harness.judge.hidden import HiddenTests
from execcritic_harness.judge.oracle import Oracle
from execcritic_harness.judge.scoring import Scorer
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.locate import open_sandbox

Duty = Literal["oracle", "judge"]

ORACLES_KEPT = 1024

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    hosting.serve_with(JUDGE, settings, open_sandbox(settings), _build)


async def _build(
    sandbox: Sandbox[Any], host: hosting.Host, resources: contextlib.AsyncExitStack
) -> hosting.Service:
    executor = Executor(sandbox, host.settings)
    judge = Judge(host, executor)
    metrics.count_judgement(masked=True, count=0)
    add_JudgeServiceServicer_to_server(judge, host.server)
    return hosting.Service("execcritic.v1.JudgeService", judge.dispatcher, [judge.answers.follow])


class Judge(JudgeServiceServicer):
    def __init__(self, host: hosting.Host, executor: Executor) -> None:
        self._publisher = host.publisher
        self._executor = executor
        self._oracles = Memo(ORACLES_KEPT)
        self.answers = Table(host.settings.kafka, "answers")
        self.dispatcher = Dispatcher(
            host.settings.kafka,
            JUDGE,
            ("episodes", "judgements"),
            opens=lambda event: bool(event.episode_started.spec.answers_sha256),
            handle=self._follow,
            slots=host.settings.workers,
        )

    async def GetJudgeStatus(
        self, request: api.GetJudgeStatusRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> api.GetJudgeStatusResponse:
        return api.GetJudgeStatusResponse(load=self.dispatcher.load())

    async def _follow(self, inbox: Inbox) -> None:
        past = inbox.take()
        state, last = reduce(fold, past, State()), past[-1]

        async def do(duty: Duty) -> None:
            cause = last
            if duty == "judge":
                await inbox.admit()
            note_arrival(cause)
            with tracing.span(duty, {"execcritic.episode_id": inbox.episode_id}, parent=cause.traceparent):
                started = time.monotonic()
                event = await self._conclude(duty, inbox, state)
                event.seconds = time.monotonic() - started
                if duty == "judge":
                    metrics.count_judgement(masked=bool(event.episode_judged.error))
                await self._publisher.publish(event)

        async with Steps[Duty](inbox) as steps:
            while not state.judged and not (state.ended and state.ended.ending in MASKING):
                await steps.advance(_due(state), do)
                for last in inbox.take():
                    state = fold(state, last)

    async def _oracle(self, spec: EpisodeSpec, oracle: Oracle) -> Bundle | None:
        """Chooses the oracle once for all the episodes of a group."""
        key = (spec.task_sha256, spec.answers_sha256, spec.seed, spec.rules.test_seconds)
        return await self._oracles.once(key, lambda: oracle.choose(spec.seed))

    async def _conclude(self, duty: Duty, inbox: Inbox, state: State) -> ev.Event:
        event = inbox.event()
        outcome = event.oracle_chosen if duty == "oracle" else event.episode_judged
        outcome.SetInParent()
        try:
            answers = (await self.answers.get(state.spec.answers_sha256)).answers_registered.answers
            environment = await self._executor.environments.get(state.task.recipe)
            # A check of the task repeats its runs to catch flakiness.
            executor = self._executor
            executor = executor if state.spec.check_runs else executor.for_group(inbox.run_id, state.spec)
            seconds = state.spec.rules.test_seconds
            hidden = HiddenTests(executor, environment, answers, seconds, state.task.issue)
            if duty == "oracle":
                if bundle := await self._oracle(state.spec, Oracle(executor, environment, hidden, seconds)):
                    event.oracle_chosen.bundle.CopyFrom(bundle)
                return event
            judged = event.episode_judged
            if runs := state.spec.check_runs:
                judged.task_check.CopyFrom(
                    await check_task(self._executor, environment, answers, hidden, runs)
                )
            if answers.fail_to_pass and (state.spec.gold or state.submitted):
                made = (
                    [state.repair.rounds[0].checked.patch, state.submitted.checked.patch]
                    if state.repair and state.submitted
                    else [await hidden.gold()]
                )
                judged.round0.CopyFrom(await hidden.grade(made[0]))
                judged.last.CopyFrom(await hidden.grade(made[-1]))
            for seat in state.test_seats:
                if answers.gold and seat.frozen and seat.source and not seat.source.oracle:
                    scorer = Scorer(executor, environment, state.spec.rules, await hidden.gold())
                    judged.bundles.append(await scorer.score(seat.frozen, answers.candidates))
        except Exception as error:
            if not isinstance(error, OperationalError | OSError):
                log.exception("unexpected failure")
            outcome.Clear()
            outcome.error = encodable(str(as_operational(error)))
        return event


def _due(state: State) -> list[Duty]:
    if state.ended:
        return ["judge"]
    wanted = state.environment and any(source.oracle for source in state.spec.tests)
    return ["oracle"] if wanted and not state.oracle else []
