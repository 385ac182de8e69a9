"""Plays a `guarded` run under a budget, with nothing of ExecCritic's but the stubs generated from its protos.

    export EXECCRITIC_CLUSTER=harness.example.com:50051 EXECCRITIC_TOKEN=... EXECCRITIC_TLS__CA_FILE=ca.pem
    python grpc_client.py RUN_ID REPOSITORY ISSUE_FILE MODEL

It can be stopped at any point. The cluster goes on, and the same command finds the run again.
"""

import os
import subprocess
import sys
from pathlib import Path

import grpc

from execcritic.v1 import episodes_pb2, runs_pb2, services_pb2, services_pb2_grpc, tasks_pb2

PIECE_BYTES = 1 << 20


def connect() -> grpc.Channel:
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(Path(os.environ["EXECCRITIC_TLS__CA_FILE"]).read_bytes()),
        grpc.access_token_call_credentials(os.environ["EXECCRITIC_TOKEN"]),
    )
    options = [("grpc.max_receive_message_length", 160 << 20), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(os.environ["EXECCRITIC_CLUSTER"], credentials, options)


def register(harness: services_pb2_grpc.HarnessServiceStub, repository: Path, issue: str) -> str:
    """Uploads the repository's last commit as the task's Base, and returns the task's hash."""
    base = subprocess.check_output(["git", "-C", repository, "archive", "--format=tar.gz", "HEAD"])
    pieces = (base[start : start + PIECE_BYTES] for start in range(0, len(base), PIECE_BYTES))
    stored = harness.UploadBase(services_pb2.UploadBaseRequest(piece=piece) for piece in pieces)
    recipe = tasks_pb2.Recipe(snapshot_sha256=stored.sha256)
    task = tasks_pb2.Task(instance_id=repository.resolve().name, issue=issue, recipe=recipe)
    return harness.RegisterTask(services_pb2.RegisterTaskRequest(task=task)).task_sha256


def main(run_id: str, repository: str, issue_file: str, model: str) -> None:
    harness = services_pb2_grpc.HarnessServiceStub(connect())
    task_sha256 = register(harness, Path(repository), Path(issue_file).read_text())
    spec = runs_pb2.RunSpec(
        episodes=[episodes_pb2.EpisodeSpec(task_sha256=task_sha256)],
        preset="guarded",
        test_policy=episodes_pb2.Policy(model=model),
        repair_policy=episodes_pb2.Policy(model=model),
        budget=runs_pb2.RunBudget(tokens=2_000_000, seconds=3600),
    )
    harness.CreateRun(services_pb2.CreateRunRequest(run_id=run_id, spec=spec))

    for response in harness.WatchRun(services_pb2.WatchRunRequest(run_id=run_id)):
        run = response.run
        state = runs_pb2.RunState.Name(run.state)
        print(f"{state}: {run.finished} of {run.total} finished, {run.tokens} tokens")

    for batch in harness.StreamLog(services_pb2.StreamLogRequest(run_id=run_id, from_beginning=True)):
        for event in batch.events:
            if event.HasField("round_checked"):
                verdicts = [episodes_pb2.Verdict.Name(check.verdict) for check in event.round_checked.checks]
                print(*verdicts, event.round_checked.patch.decode(errors="replace"))
            elif event.HasField("episode_ended"):
                print(event.episode_id, episodes_pb2.Ending.Name(event.episode_ended.ending))
        if batch.caught_up:
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
