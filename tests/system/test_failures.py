"""Each failure names its cause, and nothing finished is lost."""

import subprocess

import pytest

from execcritic.stack.processes import free_addresses
from support import FIX, Cli, Script, read_rows, task_row, write_rows


@pytest.fixture
def tasks(project, tmp_path):
    rows = [task_row(project, "a"), task_row(project, "b", problem_statement="Another issue")]
    return write_rows(tmp_path / "tasks.jsonl", *rows)


def test_a_bad_row(alone, tasks, tmp_path):
    tasks.write_text(tasks.read_text() + '{"instance_id": "c"}\n')
    output = alone("grade", tasks, "--patches", "gold", "--out", tmp_path / "log", status=2)
    assert "tasks.jsonl:3: problem_statement" in output


def test_an_unreachable_model(alone, tasks, tmp_path):
    url = f"http://{free_addresses(1)[0]}/v1"
    output = alone("run", tasks, "--out", tmp_path / "log", "--model", "m", "--model-url", url, status=3)
    assert f"the model at {url} cannot be reached" in output


def test_a_missing_sandbox(alone, tasks, tmp_path):
    arguments = ["grade", tasks, "--patches", "gold", "--out", tmp_path / "log"]
    output = alone(*arguments, status=3, EXECCRITIC_SANDBOX__BWRAP="/nonexistent/bwrap")
    assert "no sandbox" in output
    assert "Install bubblewrap" in output


def test_a_service_without_a_broker(alone):
    assert "EXECCRITIC_KAFKA__BOOTSTRAP" in alone("serve", "judge", status=2)


def test_an_outage_masks_its_episode_and_only_that_one_is_run_again(cli, models, tasks, tmp_path):
    outage = [(503, {"error": {"message": "overloaded"}})]
    script = Script(repair=[lambda r: outage[0] if outage and "Another issue" in str(r) else FIX[0], FIX[1]])
    arguments = ["run", tasks, "--tests", "none", "--out", tmp_path / "log", *models.flags(script)]
    assert "overloaded" in cli(*arguments, status=3)
    kept, lost = read_rows(tmp_path / "log/results.jsonl")
    assert (kept["resolved"], lost["resolved"], lost["ending"]) == (True, None, "model_unavailable")
    assert [row["episode_id"][-2:] for row in (kept, lost)] == [".1", ".2"]
    outage.clear()
    cli(*arguments)
    again = read_rows(tmp_path / "log/results.jsonl")
    assert (again[0], again[1]["resolved"]) == (kept, True)
    assert "with a different rules" in cli(*arguments, "--max-revisions", 1, status=2)


def test_an_environment_that_does_not_build_holds_up_no_other_task(cli, project, tmp_path):
    broken = task_row(project, "b", environment={"path": str(project), "install": "echo no luck; false"})
    tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project, "a"), broken)
    assert "no luck" in cli("grade", tasks, "--patches", "gold", "--out", tmp_path / "log", status=3)
    rows = read_rows(tmp_path / "log/results.jsonl")
    assert [(row["resolved"], row["ending"]) for row in rows] == [
        (True, "submitted"),
        (None, "environment_failed"),
    ]


@pytest.fixture
def small_disk(tmp_path):
    """The command with its home on 300 MiB, in a mount namespace that this fixture holds open."""
    (home := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=300M tmpfs "$0" && echo ready && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script, home], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Cli(home, ["nsenter", "-U", "-m", "--preserve-credentials", "-t", str(holder.pid)])


@pytest.mark.slow
def test_a_disk_that_fills_during_a_run(small_disk, models, tasks, tmp_path):
    def shell(script):
        subprocess.run([*small_disk.wrapper, "sh", "-c", script, small_disk.home / "filler"], check=False)

    fills = ['cat /dev/zero > "$0" 2>&-']

    def first_reply(request):
        if "Another issue" in str(request) and fills:
            shell(fills.pop())
        return FIX[0]

    arguments = ["run", tasks, "--tests", "none", "--workers", 1, "--out", tmp_path / "log"]
    arguments += models.flags(Script(repair=[first_reply, FIX[1]]))
    assert "is full. Free some space" in small_disk(*arguments, status=3)
    rows = read_rows(tmp_path / "log/results.jsonl")
    assert [(row["instance_id"], row["resolved"]) for row in rows if not row["masked"]] == [("a", True)]
    shell('rm "$0"')
    assert "1 of 2 episodes are already finished" in small_disk(*arguments)
    assert [row["resolved"] for row in read_rows(tmp_path / "log/results.jsonl")] == [True, True]
