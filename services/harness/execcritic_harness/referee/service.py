"""The harness. It reads requests, actions and judgements, and writes runs, episodes and observations."""

import contextlib
from typing import Any

from execcritic.bus.dispatcher import Dispatcher
from execcritic.bus.table import Table
from execcritic.bus.topics import HARNESS, ROLLOUT_TOPICS
from execcritic.service import hosting, metrics
from execcritic.settings import Settings
from execcritic.v1.services_pb2_grpc import add_HarnessServiceServicer_to_server
from execcritic_harness.execution.executor import Executor
from execcritic_harness.referee.api import HarnessApi
from execcritic_harness.referee.episode import Referee
from execcritic_harness.runs.reporter import Reporter
from execcritic_harness.runs.scheduler import Scheduler
from execcritic_harness.runs.table import RunTable
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.locate import open_sandbox


def serve(settings: Settings) -> None:
    hosting.serve_with(HARNESS, settings, open_sandbox(settings), _build)


async def _build(
    sandbox: Sandbox[Any], host: hosting.Host, resources: contextlib.AsyncExitStack
) -> hosting.Service:
    settings = host.settings
    metrics.start_at_zero()
    executor = Executor(sandbox, settings)
    tasks, policies = Table(settings.kafka, "tasks"), Table(settings.kafka, "policies")
    runs = RunTable(settings.kafka)
    dispatcher = Dispatcher(
        settings.kafka,
        HARNESS,
        ROLLOUT_TOPICS,
        opens=lambda event: event.HasField("episode_requested"),
        handle=lambda inbox: Referee(
            inbox,
            host.publisher,
            Reporter(inbox, host.publisher, runs),
            tasks,
            policies,
            executor,
            settings.patience_seconds,
        ).run(),
        slots=settings.workers,
    )
    add_HarnessServiceServicer_to_server(HarnessApi(host, tasks, runs, dispatcher), host.server)
    scheduler = Scheduler(runs, host.publisher, lambda: dispatcher.leads)
    background = [tasks.follow, policies.follow, runs.follow, scheduler.run]
    return hosting.Service("execcritic.v1.HarnessService", dispatcher, background)
