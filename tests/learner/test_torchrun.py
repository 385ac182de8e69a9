"""The real torchrun and heartbeats, on ranks that only wait: what ends a launch, and what it leaves."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from execcritic.v1.services_pb2 import JobEnded
from execcritic_learner.jobs import nodes
from execcritic_learner.jobs.launch import LaunchSpec
from support import wait_until, write_tree

RANK = """
import json, os, pathlib, sys, time
file = pathlib.Path(json.loads(sys.argv[1])["folder"], "rank-" + os.environ["RANK"])
file.with_suffix(".new").write_text(json.dumps([os.getpid(), int(sys.argv[2])]))
file.with_suffix(".new").rename(file)
time.sleep(600)
"""
# The nodes begin together once each has imported torch, so that a short silence can be allowed.
NODE = """
import os, sys
from execcritic_learner.jobs.torchrun import LaunchSpec, run_node
launch, node = LaunchSpec.model_validate_json(sys.argv[1]), sys.argv[2]
print(flush=True)
sys.stdin.readline()
os._exit(run_node(launch, int(node), launch.command("idle_rank", node), silent_seconds=6))
"""


@pytest.fixture
def start(tmp_path):
    def start(launch, *numbers):
        launch.prepare()
        env = os.environ | {"PYTHONPATH": str(write_tree(tmp_path, {"idle_rank.py": RANK}))}
        for node in numbers:
            (launch.scratch / f"joined-{node}").touch()
            argv = [sys.executable, "-c", NODE, launch.model_dump_json(), str(node)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            started[node] = psutil.Popen(argv, env=env | {"GLOO_SOCKET_IFNAME": "lo"}, **pipes)
        for process in started.values():
            process.stdout.readline()
        for process in started.values():
            process.stdin.close()
        return started

    started = {}
    yield start
    for process in started.values():
        if process.poll() is None:
            process.kill()
        process.wait()
        process.stdout.close()


def ranks_of(launch):
    """Waits for the ranks, and returns their processes and the node that each is on."""
    files = [launch.folder / f"rank-{rank}" for rank in range(launch.ranks)]
    wait_until(lambda: all(file.exists() for file in files))
    pids, homes = zip(*(json.loads(file.read_text()) for file in files), strict=True)
    return [psutil.Process(pid) for pid in pids], homes


def are_gone(processes):
    try:
        return all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in processes)
    except psutil.NoSuchProcess:
        return are_gone(processes)


def test_a_killed_rank_is_named_and_the_others_are_stopped(start, tmp_path):
    torchrun = start(launch := LaunchSpec(folder=tmp_path, ranks=2), 0)[0]
    ranks, _ = ranks_of(launch)
    ranks[1].kill()
    torchrun.wait(60)
    assert are_gone(ranks)
    assert launch.outcome().status == 3
    assert "rank 1 died of SIGKILL, which can mean too little memory" in launch.outcome().detail


def test_torchrun_listens_on_no_port_and_its_ranks_die_with_it(start, tmp_path):
    torchrun = start(launch := LaunchSpec(folder=tmp_path, ranks=2), 0)[0]
    ranks, _ = ranks_of(launch)
    assert torchrun.net_connections() == []
    torchrun.kill()
    wait_until(lambda: are_gone(ranks), 30)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_a_lost_node_is_named_and_the_others_stop(start, tmp_path, fault):
    torchruns = start(launch := LaunchSpec(folder=tmp_path, ranks=3, nodes=3), 2, 1, 0)
    ranks, homes = ranks_of(launch)
    assert homes == (0, 1, 2)
    torchruns[2].send_signal(fault)
    for node in (0, 1):
        torchruns[node].wait(60)
    assert are_gone(ranks[:2])
    assert launch.outcome().status == 3
    assert "node 2 is down" in launch.outcome().detail


def test_a_node_that_never_joins_is_named(start, tmp_path):
    start(launch := LaunchSpec(folder=tmp_path, ranks=2, nodes=2), 0)[0].wait(60)
    assert "node 1 did not join" in launch.outcome().detail


def test_the_first_report_is_the_cause_unless_a_rank_died_without_one(tmp_path):
    (launch := LaunchSpec(folder=tmp_path, ranks=3)).prepare()
    assert launch.outcome() is None
    launch.report(1, cause := JobEnded(status=2, detail="the cause"))
    launch.report(0, JobEnded(status=3, detail="connection reset"))
    os.utime(launch.scratch / "ended-1", (1, 1))
    launch.report_lost([1], "rank 1 died")
    assert launch.outcome() == cause
    launch.report_lost([2], "rank 2 died")
    launch.report_lost([], "a later loss")
    assert launch.outcome().detail == "rank 2 died"


def test_a_node_joins_each_launch_but_not_one_that_it_was_in_before_a_restart(tmp_path, monkeypatch):
    async def story():
        shared = nodes.Nodes(tmp_path / "nodes", 2)
        shared.announce(old)
        following = asyncio.create_task(shared.follow(1, os.environ))
        await asyncio.sleep(0.2)
        shared.announce(new)
        log = new.log(1)
        await asyncio.to_thread(wait_until, lambda: log.exists() and log.read_text())
        process = psutil.Process(int(log.read_text()))
        shared.announce(None)
        await asyncio.to_thread(wait_until, lambda: are_gone([process]))
        following.cancel()

    monkeypatch.setattr(nodes, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(LaunchSpec, "command", lambda *_: ["sh", "-c", "echo $$; exec sleep 600"])
    old, new = (LaunchSpec(folder=tmp_path / name, ranks=2, nodes=2) for name in ("old", "new"))
    for launch in (old, new):
        launch.scratch.mkdir(parents=True)
    (old.scratch / "joined-1").touch()
    asyncio.run(story())
    assert (old.log(1).exists(), new.has_joined(1)) == (False, True)
