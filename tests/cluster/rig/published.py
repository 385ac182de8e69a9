"""A task in each data set's format, and the repository that published.Containerfile lays out as its image."""

import json
from pathlib import Path

from cluster.rig import host
from support import diff, write_tree

KINDS = ("rebench-v1", "rebench-v2", "scale-swe", "multilingual", "pro", "pro-alpine")

_BUG = {"src/calc.py": "def add(a, b):\n    return a - b\n", "lib/calc.rb": "def add(a, b) = a - b\n"}
_FIXED = {path: text.replace("-", "+") + "# FIXMARK\n" for path, text in _BUG.items()}
_OTHERS = {
    "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
    ".gitignore": "*.egg-info/\nbuild/\n__pycache__/\n",
    "tests/test_old.py": "def test_old():\n    pass\n",
}
_TEST = """import os, pathlib
from calc import add

def test_add():
    cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
    (cache / "calc").mkdir(parents=True)
    assert add(2, 3) == 5
"""
_RUBY_TEST = """require 'test/unit'
require_relative '../lib/calc'
class TestCalc < Test::Unit::TestCase
  def test_add = assert_equal(5, add(2, 3))
end
"""
_EVAL_SCRIPT = """#!/bin/bash
set -uxo pipefail
cd /testbed
: '>>>>> Start Test Output'
(ruby test/test_calc.rb -v -n '/add/') | cat
: '>>>>> End Test Output'
"""
RUN_SCRIPT = """run_selected_tests() {
  local test_files=("$@")
  cd /app
  export PYTHONPATH=/app/src:$PYTHONPATH
  python -m pytest "${test_files[@]}"
}
"""


def add_origin(context: Path) -> None:
    """Makes a repository whose last commit is the fix."""
    origin = write_tree(context / "origin", _BUG | _OTHERS)
    script = "git init -q; git add .; git -c user.name=a -c user.email=a@invalid commit -qm {0}; git tag {0}"
    host.run("sh", "-ec", script.format("base"), cwd=origin)
    host.run("sh", "-ec", script.format("FIXMARK"), cwd=write_tree(origin, _FIXED))


def row(kind: str, image: str) -> dict:
    source = "lib/calc.rb" if kind == "multilingual" else "src/calc.py"
    common = {
        "instance_id": kind,
        "repo": "org/calc",
        "base_commit": "base",
        "problem_statement": "add subtracts",
        "patch": diff(source, _FIXED[source], _BUG[source]),
        "test_patch": diff("tests/test_add.py", _TEST),
        "FAIL_TO_PASS": ["tests/test_add.py::test_add"],
        "PASS_TO_PASS": ["tests/test_old.py::test_old"],
    }
    pytest = {"log_parser": "parse_log_pytest", "test_cmd": "pytest --no-header -rA -p no:cacheprovider"}
    pro = {
        "dockerhub_tag": kind,
        "environment": {"image": image},
        "repo_language": "python",
        "selected_test_files_to_run": json.dumps(["tests/test_add.py", "tests/test_old.py"]),
    }
    own = {
        "rebench-v1": {"docker_image": image, "install_config": pytest | {"install": "pip install ."}},
        "rebench-v2": {
            "image_name": image,
            "install_config": pytest | {"base_image_name": "python", "test_cmd": ["cd /calc", "pytest -rA"]},
        },
        "scale-swe": {
            "image_url": image,
            "workdir": "/workspace/calc",
            "parent_commit": "base",
            "pre_commands": "git checkout base -f && git clean -fd && git checkout -b work && git gc -q\\n",
            "test_patch": None,
            "f2p_script": _TEST,
            "FAIL_TO_PASS": json.dumps(["test_fail_to_pass.py::test_add"]),
        },
        "multilingual": {
            "image": image,
            "eval_script": _EVAL_SCRIPT,
            "log_parser": "parse_log_ruby_unit",
            "test_patch": diff("test/test_calc.rb", _RUBY_TEST),
            "FAIL_TO_PASS": ["test_add"],
            "PASS_TO_PASS": [],
        },
    }
    return common | own.get(kind, pro)
