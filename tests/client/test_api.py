import asyncio
import inspect
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import execcritic
from support import FIX, ISSUE, PROJECT, Script, task_row, write_rows
from support.repositories import committed

PAGE = (Path(__file__).parents[2] / "docs/reference/python-api.md").read_text()


@pytest.fixture
def run_program(cli, models, project, tmp_path):
    write_rows(tmp_path / "tasks.jsonl", task_row(project))
    models.scripts["my-model"] = Script()
    env = {**os.environ, "EXECCRITIC_HOME": str(cli.home), "EXECCRITIC_MODEL_URL": models.server.url}

    def run(code):
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_the_released_examples_run_unchanged(run_program):
    output = run_program(Path(__file__).with_name("released_examples.txt").read_text())
    assert output.startswith("calc-1 ['PASS'] True None\n[True]\n")
    for printed in (
        *("the frozen test passed at Round 0. Resolved.\n", "+    return sum(values) / len(values)\n"),
        *("'name': 'bash'", "[1.0]\nrescued 0, harmed 0, of 1\n"),
    ):
        assert printed in output


def test_the_manuals_examples_run(run_program, tmp_path):
    committed(tmp_path / "my-project", PROJECT)
    (tmp_path / "issue.md").write_text(ISSUE)
    output = run_program("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    assert re.match(
        r"1 of 1: calc-1\.\w+\.1\ncalc-1 \['PASS'\] True None\n\[True, True\]\nTrue execcritic/", output
    )
    for printed in (
        "\n2 2\n",
        "+    return sum(values) / len(values)\n",
        "[1.0]\nrescued 0, harmed 0, of 1\n2\n",
    ):
        assert printed in output


def test_every_public_name_is_documented():
    for name in execcritic.__all__:
        assert inspect.getdoc(getattr(execcritic, name)) or name == "RunStatus", name
        assert f"`{name.removesuffix('_async')}" in PAGE, name
    assert inspect.signature(execcritic.run).return_annotation is execcritic.Log
    assert inspect.iscoroutinefunction(execcritic.run_async)


def test_a_blocking_call_in_an_event_loop_names_its_awaitable(tmp_path):
    async def call():
        execcritic.run(tmp_path / "tasks.jsonl", tmp_path / "log")

    with pytest.raises(execcritic.InputError, match="Await `run_async`"):
        asyncio.run(call())


def test_cancelling_the_awaitable_starts_no_more_episodes_and_frees_the_log(cli, models, project, tmp_path):
    released = threading.Event()
    script = Script(repair=[lambda _: released.wait(300) and FIX[0], FIX[1]])
    settings = execcritic.load_settings(
        flags={"home": cli.home, "model": models.flags(script)[1], "workers": 1}
    )
    arguments = write_rows(tmp_path / "tasks.jsonl", task_row(project)), tmp_path / "log", settings

    async def story():
        running = asyncio.create_task(
            execcritic.run_async(*arguments, tests="none", samples=3, progress=lambda _: running.cancel())
        )
        await asyncio.wait([running])
        assert running.cancelled()
        released.set()
        return await execcritic.fetch_async(*arguments[1:], wait=True)

    status = asyncio.run(story())
    assert (status.finished, status.waiting, status.detail) == (1, 2, "its submitter was interrupted")
