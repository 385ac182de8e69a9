"""The probes that need whole episodes."""

import asyncio
import contextlib

from execcritic.bus.publisher import Publisher
from execcritic.logs.store import RolloutLog
from support import (
    FIX,
    GOLD,
    PROJECT,
    SOURCE,
    WRONG,
    Script,
    bash,
    diff,
    finish,
    read_rows,
    task_row,
    wait_until,
    write_rows,
)


def test_an_action_that_is_delivered_twice_runs_once(stack, cli, models, project, tmp_path):
    script = Script(repair=[bash("sleep 2; echo x >> n.txt; printf 'a\\377\\000b'"), *FIX])
    tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project))
    command = cli.start("run", tasks, "--tests", "none", "--out", tmp_path / "log", *models.flags(script))

    def events(kind):
        log = RolloutLog(tmp_path / "log")
        return [event for name in log.episode_ids() for event in log.events(name) if event.HasField(kind)]

    wait_until(lambda: (tmp_path / "log/events").exists() and events("turn_taken"))
    with contextlib.closing(Publisher(stack.login("repair-agent"), "repair-agent")) as publisher:
        asyncio.run(publisher.publish(events("turn_taken")[0]))
    finish(command)
    assert [event.turn_executed.turn for event in events("turn_executed")] == [0, 1, 2]
    (row,) = read_rows(tmp_path / "log/results.jsonl")
    assert (row["patch"].count("\n+x\n"), row["resolved"]) == (1, True)


def test_a_patch_cannot_get_its_rollout_masked(cli, models, project, tmp_path):
    said = "bwrap: No space left on device. Connection refused. timeout"
    cheat = bash(f"echo {said}; echo 'import os; print(\"{said}\", flush=True); os._exit(137)' >> {SOURCE}")
    tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project))
    flags = ["--max-revisions", 0, *models.flags(Script(repair=[cheat, FIX[1]]))]
    cli("run", tasks, "--out", tmp_path / "log", *flags)
    (row,) = read_rows(tmp_path / "log/results.jsonl")
    assert (row["verdicts"], row["repair_reward"], row["masked"]) == (["FAIL"], 0.1, None)


def test_tasks_check_names_each_broken_task(cli, project, tmp_path):
    coins = "import random\n" + "".join(
        f"def test_{n}():\n    assert random.random() < 0.5\n" for n in range(40)
    )
    old = PROJECT["tests/test_old.py"]
    rows = [
        task_row(project, "sound"),
        task_row(project, "unbuilt", environment={"path": str(project), "install": "false"}),
        task_row(project, "misfit", patch=GOLD.replace("sum(", "max(")),
        task_row(project, "wrong", patch=WRONG),
        task_row(project, "easy", FAIL_TO_PASS=["tests/test_old.py::test_whole"]),
        task_row(
            project,
            "flaky",
            test_patch=diff("tests/test_old.py", old + coins, old),
            FAIL_TO_PASS=[f"tests/test_old.py::test_{n}" for n in range(40)],
        ),
        task_row(project, "stale"),
    ]
    tasks = write_rows(tmp_path / "tasks.jsonl", *rows)
    stale = {"instance_id": "stale", "model_name_or_path": "old", "model_patch": "@@"}
    output = cli(
        "tasks", "check", tasks, "--runs", 2, "--candidates", write_rows(tmp_path / "c", stale), status=1
    )
    for line in (
        "unbuilt: its environment does not build",
        "misfit: the task's `patch` does not apply",
        "wrong: hidden tests that fail on Gold (1): tests/test_hidden.py::test_hidden",
        "easy: FAIL_TO_PASS tests that pass on Base (1): tests/test_old.py::test_whole",
        "flaky: flaky hidden tests",
        "stale: candidates that do not apply (1): old",
        "1 of 7 tasks are sound",
    ):
        assert line in output
    assert "1 of 1 tasks are sound" in cli("tasks", "check", tasks, "--ids", "sound", "--runs", 1)
