"""Runs a training job for the command: by itself, live with a stack and a model server, or on a cluster."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import grpc
import typer

from execcritic.agent.preflight import check_models
from execcritic.bus.topics import HARNESS, JUDGE, LEARNER
from execcritic.client.assignments import assign, plan_assignments
from execcritic.client.connect import connect_existing
from execcritic.errors import InputError, OperationalError
from execcritic.inputs.tasks import TaskRow
from execcritic.protocol.names import Role, roles_of
from execcritic.service.auth import as_error, open_channel
from execcritic.settings import Settings, as_environment
from execcritic.stack import processes
from execcritic.stack.local import AGENT_OF, Stack
from execcritic.stack.preflight import check_sandbox
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import HarnessServiceStub, LearnerServiceStub
from execcritic_cli.render.terminal import note, say
from execcritic_learner.jobs.folder import JobFolder
from execcritic_learner.jobs.launch import RunningJob, require_torch
from execcritic_learner.serving.start import uses_vllm

_SHOWN = {
    "reward": "reward {:.3f}",
    "loss": "loss {:.4f}",
    "dropped_groups": "dropped {}",
    "masked_groups": "masked {}",
    "importance_ratio": "ratio {:.3f}",
    "clip_fraction": "clipped {:.1%}",
    "entropy": "entropy {:.3f}",
    "tokens_per_second": "{:.0f} tokens/s",
}


async def run_here(job: api.TrainingJob) -> None:
    running = RunningJob(job)
    await running.start(os.environ)
    try:
        await _tell(running.watch(), job)
    finally:
        await running.stop()


async def run_live(
    job: api.TrainingJob, rows: Sequence[TaskRow], candidates: Path | None, settings: Settings
) -> None:
    require_torch()
    roles = roles_of(job.role)
    url = settings.endpoint(roles[0]).url
    if not url and not uses_vllm():
        settings = settings.model_copy(update={"actions": "text"})
    planned = plan_assignments(roles, rows, candidates, settings)
    agents: list[Role] = list(AGENT_OF) if settings.train.tests == "generate" else roles
    await check_sandbox(settings)
    async with contextlib.AsyncExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=settings.home)))
        if not url:
            url = await resources.enter_async_context(_model_server(job, settings, scratch))
            settings = settings.model_copy(update={"model_url": url})
        await check_models(settings, agents)
        stack, services = Stack(settings, f"train-{uuid.uuid4().hex[:8]}"), [HARNESS, JUDGE, LEARNER]
        services += [AGENT_OF[role] for role in agents]
        note(f"Starting Kafka, {', '.join(services)}")
        resources.callback(stack.stop, keep=False)
        await stack.start(services, die_with_parent=True)
        channels = {name: stack.channel(name) for name in (HARNESS, LEARNER)}
        for channel in channels.values():
            await resources.enter_async_context(channel)
        harness, learner = HarnessServiceStub(channels[HARNESS]), LearnerServiceStub(channels[LEARNER])
        try:
            await assign(job, planned, harness, scratch)
            started = await learner.StartJob(api.StartJobRequest(job=job))
            await _tell(aiter(learner.WatchJob(api.WatchJobRequest(job_id=started.job_id))), job, stack.check)
        except grpc.aio.AioRpcError as error:
            stack.check()
            raise as_error(error, "the stack") from None


async def run_there(
    job: api.TrainingJob, rows: Sequence[TaskRow], candidates: Path | None, settings: Settings
) -> None:
    """On a deployed learner. With `rows` it is live. Ctrl-C stops the job, and a lost connection does not."""
    address, token = settings.learner.address, settings.learner.token
    assert address
    if rows:
        if not settings.cluster:
            raise InputError("live training on a deployed learner needs its harness too. Give --cluster.")
        roles = roles_of(job.role)
        planned = plan_assignments(roles, rows, candidates, settings)
        async with connect_existing(settings, roles) as harness:
            with tempfile.TemporaryDirectory() as scratch:
                await assign(job, planned, harness.stub, Path(scratch))
    async with open_channel(
        address, settings.model_copy(update={"token": token or settings.token})
    ) as channel:
        learner = LearnerServiceStub(channel)
        try:
            job_id = (await learner.StartJob(api.StartJobRequest(job=job))).job_id
            try:
                await _tell(aiter(learner.WatchJob(api.WatchJobRequest(job_id=job_id))), job)
            except asyncio.CancelledError:
                await learner.StopJob(api.StopJobRequest(job_id=job_id))
                raise
        except grpc.aio.AioRpcError as error:
            failure = as_error(error, f"the learner at {address}")
            failure.add_note(
                "Check learner.address and learner.token. The same command finds or resumes the job."
            )
            raise failure from None


@contextlib.asynccontextmanager
async def _model_server(job: api.TrainingJob, settings: Settings, scratch: Path) -> AsyncIterator[str]:
    (address,) = processes.free_addresses(1)
    note(f"Starting a model server for {job.model}")
    argv = [sys.executable, "-m", "execcritic_cli", "serve", "model", job.model, "--listen", address]
    env = {
        **os.environ,
        **as_environment(settings, {"train", "seed", "home", "api_key", "test_api_key", "repair_api_key"}),
    }
    server = processes.start(argv, env, scratch / "model.log", die_with_parent=True)
    try:
        # Its port is on its command line, and another user may take that while the model loads.
        while not server.listens_on(address):
            if not server.process():
                raise OperationalError(f"the model server stopped:\n{server.log_tail()}")
            await asyncio.sleep(0.2)
        yield f"http://{address}/v1"
    finally:
        processes.stop([server], gently=uses_vllm())


async def _tell(
    stream: AsyncIterator[api.WatchJobResponse],
    job: api.TrainingJob,
    check: Callable[[], None] = lambda: None,
) -> None:
    folder = JobFolder(Path(job.out))
    if resumed := folder.last_step:
        note(f"Resuming after step {resumed}")
    note(f"The trainer's own output is in {folder.path / 'job.log'}")
    while (news := await processes.checking(anext(stream), check)).HasField("step"):
        row = json.loads(news.step)
        if row["step"] > resumed:
            say(
                "  ".join([f"step {row['step']}", *(f.format(row[k]) for k, f in _SHOWN.items() if k in row)])
            )
            for reason, count in row["left_out"].items():
                note(f"  {count} left out: {reason}", "yellow")
    if folder.last_step:
        say(f"Checkpoint: {folder.weights(folder.last_step)}")
    if news.ended.status == 1:
        note(f"Stopped: {news.ended.detail}", "red")
        raise typer.Exit(1)
    if news.ended.status:
        raise (InputError if news.ended.status == 2 else OperationalError)(news.ended.detail)
