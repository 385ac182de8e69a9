"""The learner's API, without Kafka: a job on recorded data needs none."""

import asyncio
import json

import grpc
import pytest

from execcritic.settings import Settings
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import LearnerServiceStub, add_LearnerServiceServicer_to_server
from execcritic_learner.jobs.folder import JobFolder
from execcritic_learner.service import Learner
from support import write_rows
from support.tiny_model import make_model


@pytest.mark.slow
def test_a_stopped_job_says_so_and_resumes_from_its_checkpoint(tmp_path):
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    job = api.TrainingJob(
        method=api.TrainingJob.METHOD_SFT,
        role="test",
        model=str(make_model(tmp_path / "base", ["ab"])),
        out=str(tmp_path / "out"),
        sources=[str(write_rows(tmp_path / "chats.jsonl", {"messages": messages}))],
    )

    async def train(learner, stop_at=None, **settings):
        job.train = json.dumps({"epochs": 10**6, **settings})
        job_id, steps = (await learner.StartJob(api.StartJobRequest(job=job))).job_id, []
        async for news in learner.WatchJob(api.WatchJobRequest(job_id=job_id)):
            if news.HasField("step"):
                steps.append(json.loads(news.step)["step"])
                if steps[-1] == stop_at:
                    await learner.StopJob(api.StopJobRequest(job_id=job_id))
        return steps, news.ended

    async def story():
        server, service = grpc.aio.server(), Learner(Settings())
        add_LearnerServiceServicer_to_server(service, server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                learner = LearnerServiceStub(channel)
                with pytest.raises(grpc.aio.AioRpcError, match="no such job"):
                    await learner.StopJob(api.StopJobRequest(job_id="other"))
                _, ended = await train(learner, stop_at=2)
                assert (ended.status, ended.detail) == (3, "the job was stopped")
                assert (kept := JobFolder(tmp_path / "out").last_step) >= 1
                assert await train(learner, steps=kept + 2) == ([*range(1, kept + 3)], api.JobEnded())
        finally:
            await service.stop_all()
            await server.stop(None)

    asyncio.run(story())
