"""A run is the cluster's: it is driven through gRPC alone, and outlives its submitter and any replica."""

import ast
import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import pytest

from execcritic import Log
from execcritic.service.credentials import Credentials
from execcritic.v1 import runs_pb2 as pb
from execcritic.v1 import services_pb2 as api
from execcritic.v1.services_pb2_grpc import HarnessServiceStub
from support import (
    FIX,
    ISSUE,
    PROJECT,
    Script,
    bash,
    channel_to,
    finish,
    read_rows,
    task_row,
    wait_until,
    write_rows,
)
from support.replicas import Fleet
from support.repositories import committed

EXAMPLE = Path(__file__).parents[2] / "examples" / "grpc_client.py"


@pytest.fixture
def tasks(project, tmp_path):
    return write_rows(tmp_path / "tasks.jsonl", task_row(project))


@pytest.fixture
def harness(stack):
    with channel_to(stack, "harness") as channel:
        yield HarnessServiceStub(channel)


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request)
    return raised.value.code().name, raised.value.details()


def test_the_example_plays_a_guarded_run_under_a_budget_once(stack, cli, models, tmp_path):
    imported = {
        node.module for node in ast.walk(ast.parse(EXAMPLE.read_text())) if isinstance(node, ast.ImportFrom)
    }
    assert imported == {"pathlib", "execcritic.v1"}
    own, script = Credentials(cli.home), Script()
    (tmp_path / "ca.pem").write_bytes(own.certificate)
    (tmp_path / "issue.md").write_text(ISSUE)
    env = {
        "EXECCRITIC_CLUSTER": stack.addresses["harness"],
        "EXECCRITIC_TOKEN": own.token,
        "EXECCRITIC_TLS__CA_FILE": str(tmp_path / "ca.pem"),
    }
    argv = [
        sys.executable,
        EXAMPLE,
        "example",
        committed(tmp_path / "calc", PROJECT),
        tmp_path / "issue.md",
        models.flags(script)[1],
    ]
    for _ in range(2):
        printed = subprocess.check_output(argv, env=os.environ | env, text=True)
        assert re.search(r"RUN_STATE_FINISHED: 1 of 1 finished, [1-9]\d+ tokens", printed)
        assert "VERDICT_PASS VERDICT_PASS VERDICT_PASS diff" in printed
        assert printed.endswith(".1 ENDING_PASSED\n")
        assert (len(script.requests["test"]), len(script.requests["repair"])) == (6, 2)

    cli("fetch", tmp_path / "log", "--run", "example")
    (episode,) = Log(tmp_path / "log")
    assert (episode.state.spec.preset, episode.state.spec.rules.guard_files) == ("guarded", 3)
    assert [purse.tokens for purse in episode.state.allowance.purses.values()] == [500_000] * 4
    assert re.search(r"example +\S+ \S+  finished +1 +0 +1", cli("runs"))


def test_requests_are_idempotent_and_bad_ones_are_refused(harness, cli, models, tasks, tmp_path):
    script = Script()
    cli("run", tasks, "--tests", "none", "--out", tmp_path / "log", *models.flags(script))
    log = Log(tmp_path / "log")
    (episode,) = log
    spec = pb.RunSpec(episodes=[episode.state.spec])
    assert (
        refusal(harness.CreateRun, api.CreateRunRequest(run_id=log.run_id, spec=spec))[0] == "ALREADY_EXISTS"
    )
    resumed = harness.CreateRun(api.CreateRunRequest(run_id=log.run_id, spec=spec, resume_id="again")).run
    assert (resumed.total, resumed.retried) == (1, 0)

    single = api.RequestEpisodeRequest(run_id="single", episode_id="single.a", spec=episode.state.spec)

    def request(name, finished):
        single.episode_id = name
        harness.RequestEpisode(single)
        wait_until(lambda: harness.GetRun(api.GetRunRequest(run_id="single")).run.finished == finished)

    request("single.a", 1)
    request("single.a", 1)
    request("single.b", 2)
    assert len(script.requests["repair"]) == 3 * 2

    first = harness.ListRuns(api.ListRunsRequest(page_size=1))
    second = harness.ListRuns(api.ListRunsRequest(page_size=1, page_token=first.next_page_token))
    assert [page.runs[0].run_id for page in (first, second)] == ["single", log.run_id]

    for change, said in (
        ({"budget": {"money": 1}}, "needs the price"),
        ({"episodes": [{"task_sha256": "0"}]}, "Register it"),
    ):
        bad = pb.RunSpec(**{"episodes": spec.episodes} | change)
        code, details = refusal(harness.CreateRun, api.CreateRunRequest(run_id="bad", spec=bad))
        assert (code, said in details) == ("INVALID_ARGUMENT", True)
    assert "there is no run bad" in cli("status", "bad", status=2)


def test_ctrl_c_starts_no_more_episodes_and_cancel_ends_the_rest_by_id(cli, models, tasks, tmp_path):
    released = threading.Event()
    script = Script(repair=[lambda _: released.wait(300) and FIX[0], FIX[1]])
    arguments = ["run", tasks, "--tests", "none", "--samples", 3, "--workers", 1, "--out", tmp_path / "log"]
    arguments += models.flags(script)
    try:
        command = cli.start(*arguments)
        wait_until(lambda: script.requests["repair"])
        command.send_signal(signal.SIGINT)
        finish(command, 130)
        run_id = Log(tmp_path / "log").run_id
        wait_until(lambda: "Episodes: 3, 1 playing, 2 waiting" in cli("status", run_id))
        assert "cancelled (its submitter was interrupted)" in cli("status", run_id)
        assert "cancelled: 1" in cli("cancel", run_id)
        assert "1 masked, 2 waiting" in cli("fetch", tmp_path / "log", "--wait", status=3)
    finally:
        released.set()
    cli(*arguments)
    assert [row["resolved"] for row in read_rows(tmp_path / "log/results.jsonl")] == [True] * 3


def test_without_its_submitter_and_its_leader_a_run_retries_and_stops_at_its_budget(
    models, project, tmp_path
):
    """Of three episodes, the first two meet an outage. The retry of the first spends what is left."""
    reached, released, bill = threading.Event(), threading.Event(), []

    def reply(request):
        number = len(script.requests["repair"])
        reached.set()
        assert released.wait(300)
        if number <= 2:
            return 503, {"error": {"message": "overloaded"}}
        usage = {
            "prompt_tokens": len(json.dumps(request)) // 3,
            "completion_tokens": min(request["max_tokens"], 3000),
        }
        bill.append(sum(usage.values()))
        return (FIX[1] if number == 3 else bash("true")) | {"usage": usage}

    script = Script(repair=[reply])
    tasks = write_rows(
        tmp_path / "tasks.jsonl", task_row(project, patch="", test_patch="", FAIL_TO_PASS=[], PASS_TO_PASS=[])
    )
    flags = {"model_url": models.server.url, "model_retries": 0}
    with Fleet(tmp_path / "fleet", services=("harness", "repair-agent"), **flags) as fleet:
        arguments = [
            "run",
            tasks,
            "--tests",
            "none",
            "--samples",
            3,
            "--workers",
            1,
            "--out",
            tmp_path / "log",
        ]
        command = fleet.cli.start(
            *arguments, *models.flags(script)[:2], EXECCRITIC_BUDGET__TOKENS="30000", **fleet.env
        )
        assert reached.wait(120)
        command.kill()
        finish(command, -9)
        harnesses = [member for member in fleet.members if member[0] == "harness"]
        (leader,) = (
            m
            for m in harnesses
            if re.findall(r"reading partitions \[(\d*)", fleet.children[m].log.read_text())[-1] == "0"
        )
        fleet.kill(leader)
        released.set()

        run_id = Log(tmp_path / "log").run_id
        fleet.cli("fetch", tmp_path / "copy", "--run", run_id, "--wait", status=3, **fleet.env)
        status = json.loads(fleet.cli("status", run_id, "--json", **fleet.env))
    assert (status["state"], status["done"], status["retried"]) == ("RUN_STATE_BUDGET_SPENT", True, 1)
    assert 20_000 < sum(bill) == int(status["tokens"]) <= 30_000
    rows = read_rows(tmp_path / "copy/results.jsonl")
    assert [(row["episode_id"][-1], row["ending"]) for row in rows] == [
        ("2", "budget_spent"),
        ("1", "model_unavailable"),
        ("1", "submitted"),
    ]
