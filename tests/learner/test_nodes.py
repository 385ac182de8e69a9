"""A deployed learner on two nodes, which here are two processes."""

import asyncio
import contextlib
import json
import os
import sys

import pytest

from execcritic.service.credentials import Credentials
from execcritic.settings import as_environment, load_settings
from execcritic.stack import processes
from execcritic_learner.jobs import nodes, ranks
from support import finish, read_rows, wait_until, write_rows
from support.tiny_model import make_model


@pytest.mark.parametrize("fault", ["absent", "restarted", "crashed"])
def test_a_node_that_has_no_ranks_in_the_job_is_named(tmp_path, monkeypatch, fault):
    async def spawn(world, node, env):
        spawned.append(node)
        argv = ["false"] if (node, fault) == (2, "crashed") else ["sleep", "60"]
        started.append(await asyncio.create_subprocess_exec(*argv))
        return started[-1:]

    async def story():
        shared = nodes.Nodes(tmp_path, 3)
        shared.call(world)
        followers = [
            asyncio.create_task(shared.follow(n, {})) for n in ((1,) if fault == "absent" else (1, 2))
        ]
        lost = await shared.silent()
        shared.call(None)
        await asyncio.gather(*(process.wait() for process in started))
        for follower in followers:
            follower.cancel()
        return lost

    spawned, started, world = [], [], ranks.World(folder=tmp_path, ranks=3, nodes=3)
    monkeypatch.setattr(ranks, "spawn", spawn)
    monkeypatch.setattr(nodes, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(nodes, "SILENT_SECONDS", 1)
    if fault == "restarted":
        (tmp_path / "2").write_text(f"{world.start_id} 0")
    assert (asyncio.run(story()), spawned) == (2, [1, 2] if fault == "crashed" else [1])


@pytest.mark.slow
def test_two_nodes_train_as_one_process_does(stack, alone, tmp_path):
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
            flags = {"kafka": stack.login("learner"), "listen": address, "home": tmp_path / "shared"}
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
    alone(*arguments, "--out", tmp_path / "one", **train)
    one, two = (
        [row["loss"] for row in read_rows(tmp_path / f"{out}/metrics.jsonl")] for out in ("one", "two")
    )
    assert two == pytest.approx(one, rel=1e-3)
    assert json.loads((tmp_path / "two/job.json").read_text())["ranks"] == 2
