"""The contract that every sandbox back end keeps."""

import dataclasses
import socket
import sys
from pathlib import Path

import psutil
import pytest

import execcritic
from execcritic.git import patches
from execcritic_harness.sandbox.interface import Job, SandboxError
from support import COMMAND, GOLD, NODE, PROJECT, TEST, WRONG, diff, source_patch
from support.harness import open_bench


@pytest.fixture(scope="module", params=["bubblewrap", "docker", "kubernetes"])
def bench(request, bench):
    return bench if request.param == "bubblewrap" else request.getfixturevalue(f"{request.param}_bench")


@pytest.fixture(scope="module")
def calc(bench, project):
    return bench.build(project)


def test_files_last_in_a_workspace_and_reach_no_other(bench, calc, checkout):
    bench.run(checkout, "echo 1 > new; echo 2 > /tmp/scratch; rm -r tests")
    assert bench.run(checkout, "cat new /tmp/scratch; ls tests 2>&-").output == "1\n2\n"
    assert (
        bench.run(bench.executor.open(calc), "ls new /tmp/scratch tests 2>&-").output
        == "tests:\ntest_old.py\n"
    )


def test_a_server_on_this_machine_is_out_of_reach(bench, checkout):
    with socket.create_server(("127.0.0.1", 0)) as server:
        outcome = bench.run(checkout, f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert "refused" in outcome.output


def test_it_sees_no_secret_and_none_of_our_files(bench, checkout, monkeypatch):
    monkeypatch.setenv("EXECCRITIC_API_KEY", "hunter2")
    ours = [
        execcritic.__file__,
        Path(sys.prefix, "pyvenv.cfg"),
        bench.settings.home,
        bench.settings.cache / "environments",
    ]
    assert bench.run(checkout, f"ls -d {' '.join(map(str, ours))} 2>&-").output == ""
    seen = bench.run(checkout, "env; cat /proc/*/environ /proc/*/cmdline").output
    assert "VIRTUAL_ENV" in seen
    assert "hunter2" not in seen


def test_it_has_no_capabilities_and_can_write_only_its_own_folders(bench, checkout):
    assert "0000000000000000" in bench.run(checkout, "grep CapEff /proc/self/status").output
    places = "/ /usr /etc /dev /opt/venv /run /proc/sys/kernel/hostname /testbed /tmp $HOME"
    places += " /etc/passwd /etc/ld.so.cache /run/command"
    writable = bench.run(checkout, f"for p in {places}; do test -w $p && echo $p; done").output
    assert writable.split() == ["/testbed", "/tmp", "/home/agent"]


def test_what_the_harness_keeps_beside_a_workspace_is_out_of_a_jobs_reach(bench, checkout):
    bench.run(checkout, "echo 1 > first")
    bench.wait(checkout.record())
    assert (
        bench.run(checkout, "ls /run/private/index 2>&-; test -w /run/base.git && echo w; ls /run/io").output
        == ""
    )
    bench.run(checkout, "rm -rf .git; ln -s /tmp/x /run/io/change; echo 2 > second")
    assert patches.paths(bench.wait(checkout.record())) == ["second"]


def test_a_test_freezes_and_a_fix_passes(bench, calc):
    frozen = bench.gate(calc, {"tests/test_new.py": TEST}, COMMAND, NODE)
    assert [bench.check(calc, frozen, patch)[0] for patch in (WRONG, GOLD)] == [False, True]


def test_any_bytes_can_be_printed_and_a_child_in_the_background_holds_nothing_up(bench, checkout):
    outcome = bench.run(checkout, r"sleep 600 & printf 'a\377\000b'")
    assert (outcome.output, outcome.exit_code) == ("a\ufffd\0b", 0)


def test_the_hosts_devices_work_and_their_modes_cannot_be_set(bench, checkout):
    outcome = bench.run(checkout, "echo x > /dev/null && echo wrote; chmod --reference=/dev/null /dev/null")
    assert (outcome.output.split()[0], outcome.exit_code) == ("wrote", 1)
    through_input = "[ -c /dev/stdin ] && chmod --reference=/dev/null /dev/stdin"
    assert bench.run(checkout, through_input).exit_code == 1


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("python -c 'import time; x = b\"x\" * (1200 << 20); time.sleep(60)'", "memory"),
        ("for n in $(seq 100); do sleep 60 & done; wait", "processes"),
        ("head -c 80M /dev/zero > big", "disk"),
        ("mkdir /tmp/d; head -c 80M /dev/zero > /tmp/d/big; chmod 0 /tmp/d", "disk"),
        ("exec 3> big; rm big; head -c 80M /dev/zero >&3; sleep 60", "disk"),
        ("yes", "output"),
    ],
)
def test_a_limit_stops_the_job_and_is_named(bench, checkout, script, limit):
    outcome = bench.run(checkout, script)
    assert (outcome.limit, outcome.exit_code) == (limit, None)


@pytest.mark.parametrize(
    ("script", "limit"),
    [("setsid sleep 7654 &", ""), ("setsid sleep 7654 & wait", "time"), ("exec sleep 7654 >&- 2>&-", "time")],
)
def test_no_process_outlives_its_job(bench, checkout, script, limit):
    assert bench.run(checkout, script, seconds=2 if limit else 60).limit == limit
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "7654"]]


@pytest.mark.parametrize(
    "script",
    [
        "echo 'bwrap: Creating new namespace failed'; exit 1",
        "kill -9 $$",
        "chmod 0 /testbed /tmp $HOME /run/io",
        "rm -rf /testbed/* /testbed/.git /run/io /tmp",
    ],
)
def test_a_job_cannot_make_its_own_failure_look_like_ours(bench, checkout, script):
    assert bench.run(checkout, script).exit_code is not None
    assert bench.run(checkout, "echo alive").output == "alive\n"


def test_a_sandbox_that_cannot_start_is_our_error(bench, calc):
    image = dataclasses.replace(calc.image, tools=[Path("/nonexistent")], reference="nonexistent")
    lost = dataclasses.replace(calc, image=image)
    with pytest.raises(SandboxError, match="nonexistent"):
        bench.run(bench.executor.open(lost), "true")


def test_only_plain_files_are_fetched(bench, checkout):
    script = f"cd /run/io; ln -s {__file__} link; mkfifo pipe; echo x > plain"
    outcome = bench.wait(checkout.workspace.run(Job(script, 60, fetch=("link", "pipe", "plain", "absent"))))
    assert outcome.files == {"plain": b"x\n"}


@pytest.mark.parametrize("opened", ["os.memfd_create('a')", "os.open('/dev/shm/a', os.O_CREAT | os.O_RDWR)"])
def test_memory_that_no_process_maps_counts_under_bubblewrap(tmp_path, project, opened):
    script = f"import os, time; os.write({opened}, b'x' * (60 << 20)); x = b'x' * (60 << 20); time.sleep(60)"
    with open_bench(tmp_path, sandbox={"memory_mb": 100}) as small:
        outcome = small.run(small.executor.open(small.build(project)), f'python -c "{script}"')
    assert outcome.limit == "memory"


def test_a_patchs_dependencies_are_installed(bench, calc):
    frozen = bench.gate(calc, {"tests/test_new.py": TEST}, COMMAND, NODE)
    before = PROJECT["pyproject.toml"]
    patch = diff("pyproject.toml", before + 'dependencies = ["six"]\n', before)
    assert bench.check(
        calc, frozen, patch + source_patch("sum(values) //", "__import__('six') and sum(values) /")
    )[0]
