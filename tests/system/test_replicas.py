"""Several replicas and brokers, some of which come and go."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from execcritic.logs.store import RolloutLog
from support import FIX, Script, bash, finish, read_rows, task_row, wait_until, write_rows
from support.replicas import Fleet, sleeping

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(project, tmp_path):
    return ["run", write_rows(tmp_path / "tasks.jsonl", task_row(project)), "--out", tmp_path / "log"]


def events(folder):
    log = RolloutLog(folder)
    return {event.sha256 for name in log.episode_ids() for event in log.events(name)}


@pytest.mark.slow
def test_a_short_storm_changes_no_episode():
    argv, env = [sys.executable, ROOT / "benchmarks/chaos.py", "--short"], {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    assert (result["value"], result["episodes"], len(result["faults"]) >= 6) == (0, 6, True)


@pytest.mark.slow
def test_a_replica_that_joins_during_long_commands_costs_no_verdict(models, run, tmp_path):
    script, first, second = Script(repair=[bash("sleep 30"), *FIX]), ("harness", 0), ("harness", 1)
    with Fleet(tmp_path / "fleet", model_url=models.server.url) as fleet:
        fleet.children[second].process().terminate()
        fleet.kill(second)
        command = fleet.cli.start(*run, "--samples", 8, *models.flags(script)[:2], **fleet.env)
        wait_until(lambda: len(script.requests["repair"]) == 8 and sleeping(fleet.children[first]), 600)
        before = fleet.children[first].log.read_text().count("reading partitions")
        fleet.start(second)
        finish(command)
        assert fleet.children[first].log.read_text().count("reading partitions") == before + 1
    rows = read_rows(tmp_path / "log/results.jsonl")
    assert [(row["verdicts"], row["resolved"]) for row in rows] == [(["PASS"], True)] * 8
    assert len(script.requests["repair"]) == 8 * 3


@pytest.mark.slow
def test_three_brokers_lose_one_and_no_event(models, run, tmp_path):
    lost = threading.Event()
    script = Script(repair=[*[bash("echo x >> notes")] * 20, lambda _: lost.wait(300) and FIX[0], FIX[1]])
    with Fleet(tmp_path / "fleet", replicas=1, brokers=3, model_url=models.server.url) as fleet:
        arguments = [*run, "--samples", 8, "--tests", "none", *models.flags(script)[:2]]
        command = fleet.cli.start(*arguments, **fleet.env)
        wait_until(lambda: len(script.requests["repair"]) > 60, 600)
        fleet.kill(("kafka", 0))
        lost.set()
        finish(command)
        assert fleet.revive() == []
        fleet.cli("fetch", tmp_path / "copy", "--run", RolloutLog(tmp_path / "log").run_id, **fleet.env)
    assert events(tmp_path / "log") == events(tmp_path / "copy")
    rows = read_rows(tmp_path / "log/results.jsonl")
    assert [(row["resolved"], row["patch"].count("+x\n")) for row in rows] == [(True, 20)] * 8
    assert len(script.requests["repair"]) == 8 * 22
