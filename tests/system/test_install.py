import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, source):
    def run(*argv):
        env = {**os.environ, "EXECCRITIC_HOME": str(tmp_path / "home")}
        return subprocess.run(
            argv, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv.find_uv_bin(), "build", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(uv.find_uv_bin(), "venv", "--python", sys.executable, "venv")
    run(uv.find_uv_bin(), "pip", "install", "--python", "venv", package)
    assert "Verified" in run(tmp_path / "venv/bin/execcritic", "demo")
