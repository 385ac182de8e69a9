"""The default install, with no extra."""

import os
import subprocess
import sys

import pytest
import uv

from support import task_row, write_rows
from support.installs import ROOT, without_extras


def test_it_drives_a_cluster(stack, cli, project, tmp_path):
    env = without_extras(tmp_path / "site") | {"EXECCRITIC_CLUSTER": stack.addresses["harness"]}
    env["EXECCRITIC_CACHE"] = str(tmp_path / "cache")
    tasks = write_rows(tmp_path / "tasks.jsonl", task_row(project))
    assert "Resolved: 1 of 1" in cli("grade", tasks, "--patches", "gold", "--out", tmp_path / "log", **env)
    assert not list((tmp_path / "cache").glob("programs/*"))


@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-manylinux_2_28"])
def test_it_needs_no_compiler_and_brings_nothing_for_sandboxes(platform):
    argv = [uv.find_uv_bin(), "pip", "compile", "-q", "--no-header", "--no-annotate", "--only-binary=:all:"]
    argv += ["--python-platform", platform, "--constraints", "constraints.txt", "pyproject.toml"]
    names = {line.partition("==")[0] for line in subprocess.check_output(argv, cwd=ROOT, text=True).split()}
    assert "grpcio" in names
    assert not names & {"docker", "py-rattler", "uv"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["clone", "wheel", "git"])
def test_it_runs_the_demo_from_an_empty_cache(tmp_path, source):
    env = os.environ | {
        "EXECCRITIC_HOME": str(tmp_path / "home"),
        "EXECCRITIC_CACHE": str(tmp_path / "cache"),
    }

    def run(*argv):
        return subprocess.check_output(argv, cwd=tmp_path, env=env, text=True)

    package = ROOT if source == "clone" else f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv.find_uv_bin(), "build", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    if source == "clone":
        run(sys.executable, "-m", "venv", "venv")
        run(tmp_path / "venv/bin/pip", "install", "--quiet", package)
    else:
        run(uv.find_uv_bin(), "venv", "--python", sys.executable, "venv")
        run(uv.find_uv_bin(), "pip", "install", "--python", "venv", package)
    assert not (tmp_path / "venv/bin/uv").exists()
    assert "Verified" in run(tmp_path / "venv/bin/execcritic", "demo")
