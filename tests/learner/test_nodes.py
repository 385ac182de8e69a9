"""A deployed learner on two nodes, which here are two processes."""

import contextlib
import json
import os
import sys

import pytest

from execcritic.service.credentials import Credentials
from execcritic.settings import as_environment, load_settings
from execcritic.stack import processes
from support import finish, read_rows, wait_until, write_rows
from support.tiny_model import make_model


@pytest.mark.slow
def test_two_nodes_train_as_one_process_does_and_a_lost_one_ends_the_job(alone, tmp_path):
    texts = [f"the sum of {n} and {n} is {2 * n}" for n in range(8)]
    turns = [
        [{"role": "user", "content": text[:18]}, {"role": "assistant", "content": text}] for text in texts
    ]
    chats = write_rows(tmp_path / "chats.jsonl", *({"messages": messages} for messages in turns))
    arguments = ["train", "sft", "--from", chats, "--model", make_model(tmp_path / "base", texts)]
    train = {"EXECCRITIC_TRAIN": json.dumps({"examples": 4, "learning_rate": 0.01})}
    addresses = processes.free_addresses(2)
    with contextlib.ExitStack() as running:
        for node, address in enumerate(addresses):
            flags = {"listen": address, "home": tmp_path / "shared"}
            flags |= {"learner": {"node": node, "nodes": 2}, "train": {"ranks": 2}}
            env = (
                os.environ
                | as_environment(load_settings(flags=flags), set(flags))
                | {"GLOO_SOCKET_IFNAME": "lo"}
            )
            argv = [sys.executable, "-m", "execcritic_cli", "serve", "learner"]
            child = processes.start(argv, env, tmp_path / f"{node}.log", die_with_parent=True)
            running.callback(processes.stop, [child])
        wait_until(lambda: all(map(processes.listening, addresses)))
        there = {"EXECCRITIC_LEARNER__ADDRESS": addresses[0], **train}
        there["EXECCRITIC_LEARNER__TOKEN"] = Credentials(tmp_path / "shared").token
        there["EXECCRITIC_TLS__CA_FILE"] = str(tmp_path / "shared/access/cert.pem")
        lost = alone.start(*arguments, "--out", tmp_path / "two", **there)
        wait_until(lambda: (tmp_path / "two/job.1.log").exists() or lost.poll() is not None)
        lost.kill()
        finish(lost, -9)
        assert "step 2" in alone(*arguments, "--out", tmp_path / "two", **there)
        assert "paths on the learner" in alone(*arguments, "--out", "relative", status=2, **there)
        endless = there | {"EXECCRITIC_TRAIN": json.dumps({"epochs": 10**6})}
        cut = alone.start(*arguments, "--out", tmp_path / "cut", **endless)
        wait_until(lambda: (tmp_path / "cut/metrics.jsonl").exists() or cut.poll() is not None)
        processes.stop([child], gently=False)
        assert "node 1 is down" in finish(cut, 3)
    alone(*arguments, "--out", tmp_path / "one", **train)
    one, two = (
        [row["loss"] for row in read_rows(tmp_path / f"{out}/metrics.jsonl")] for out in ("one", "two")
    )
    assert two == pytest.approx(one, rel=1e-3)
    assert json.loads((tmp_path / "two/job.json").read_text())["ranks"] == 2
