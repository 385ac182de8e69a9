"""Runs the shipped contract on each built-in back end, and loads a back end by its path."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest

from execcritic.errors import InputError
from execcritic_harness.sandbox.interface import SandboxError
from execcritic_harness.testing import sandbox_contract
from support import finish
from support.harness import open_driver

PLUGIN = Path(__file__).parents[2] / "examples" / "custom_sandbox.py"


class TestBuiltIn(sandbox_contract.TestSandboxContract):
    @pytest.fixture(scope="class", params=["bubblewrap", "docker", "kubernetes"])
    @classmethod
    def driver(cls, request):
        return request.getfixturevalue(f"{request.param}_driver")

    def test_a_sandbox_that_cannot_start_is_our_error(self, driver, calc):
        gone = {"tools": [Path("/nonexistent")], "reference": "nonexistent"}
        image = dataclasses.replace(
            calc.image, **{key: gone[key] for key in gone if hasattr(calc.image, key)}
        )
        with pytest.raises(SandboxError, match="nonexistent"):
            driver.run(driver.executor.open(dataclasses.replace(calc, image=image)), "true")


@pytest.mark.parametrize("opened", ["os.memfd_create('a')", "os.open('/dev/shm/a', os.O_CREAT | os.O_RDWR)"])
def test_memory_that_no_process_maps_counts_under_bubblewrap(tmp_path, project, opened):
    script = f"import os, time; os.write({opened}, b'x' * (60 << 20)); x = b'x' * (60 << 20); time.sleep(60)"
    with open_driver(tmp_path, sandbox={"memory_mb": 100}) as small:
        outcome = small.run(small.executor.open(small.build(project)), f'python -c "{script}"')
    assert outcome.limit == "memory"


def test_a_team_runs_the_contract_on_a_back_end_of_its_own(tmp_path):
    config = tmp_path / "execcritic.toml"
    config.write_text(f'[sandbox]\nbackend = "{PLUGIN}:Logging"\noptions = {{ log = "jobs.log" }}\n')
    command = [sys.executable, "-m", "pytest", "--pyargs", sandbox_contract.__name__]
    process = subprocess.Popen(
        [*command, "-k", "files_last or second_process"],
        cwd=tmp_path,
        env={**os.environ, "EXECCRITIC_CONFIG": str(config)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "2 passed" in finish(process)
    assert "echo 1 > new" in (tmp_path / "jobs.log").read_text()


@pytest.mark.parametrize(
    ("backend", "said"),
    [
        ("no.such:Sandbox", "cannot load no.such:Sandbox, which sandbox.backend names"),
        ("pathlib:Path", "Name a subclass of execcritic_harness.extend.Sandbox"),
        ("execcritic_harness.extend:Sandbox", "Give it build, holds, open, workspace, image_type"),
    ],
)
def test_a_back_end_that_cannot_be_used_is_named(tmp_path, backend, said):
    with pytest.raises(InputError, match=said), open_driver(tmp_path, sandbox={"backend": backend}):
        pass
