"""Data sets as they are published."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from execcritic.inputs.tasks import read_tasks
from support import write_rows

FORMATS = Path(__file__).parents[3] / "shared/corpus/formats"


@pytest.mark.skipif(not FORMATS.is_dir(), reason="the corpus is not in ../shared")
@pytest.mark.parametrize(
    ("file", "image", "workdir", "runner", "must_fail"),
    [
        (
            "swe_bench_multilingual_rows.jsonl",
            "swebench/sweb.eval.x86_64.gin-gonic_1776_gin-3741",
            "",
            "go",
            1,
        ),
        ("swe_bench_pro_rows.jsonl", "jefzda/sweap-images:qutebrowser.", "/app", "", 4),
        ("swe_gym_rows.jsonl", "xingyaoww/sweb.eval.x86_64.getmoto_s_moto-7365", "", "", 1),
        (
            "swe_rebench_v1_row.json",
            "swerebench/sweb.eval.x86_64.0b01001001_1776_spectree-64",
            "",
            "pytest",
            1,
        ),
        ("swe_rebench_v2_rows.json", "swerebenchv2/unidata-netcdf-c:1925", "/netcdf-c", "jq", 12),
        ("swe_smith_row.json", "swesmith.x86_64.pandas-dev__pandas", "", "", 2),
        ("multi_swe_bench_row.jsonl", "mswebench/google_m_gson:pr-1703", "/home/gson", "", 8),
    ],
)
def test_real_rows(file, image, workdir, runner, must_fail):
    rows = read_tasks(FORMATS / file)
    recipe, answers = rows[0].task().recipe, rows[0].answers()
    assert image in recipe.image.name
    assert (recipe.image.workdir, recipe.runner, len(answers.fail_to_pass)) == (workdir, runner, must_fail)
    assert answers.gold.startswith(b"diff --git")
    assert answers.gold_reversed == ("smith" in file)
    assert not any(row.problem_statement.startswith('"') for row in rows)


def read(tmp_path, **row):
    base = {"instance_id": "Org__repo-1", "problem_statement": "x", "repo": "Org/repo", "FAIL_TO_PASS": ["t"]}
    return read_tasks(write_rows(tmp_path / "rows.jsonl", base | row))[0]


@pytest.mark.parametrize(
    ("line", "runner", "shown", "hidden"),
    [
        ("pytest -rA tests/test_a.py", "pytest", "pytest -rA", []),
        ('(go test -v ./a -run "^TestA") | cat', "go", "go test -v", ["./a", "-run", "^TestA"]),
        ("(X=1 cargo test --test a) | cat", "cargo", "X=1 cargo test", ["--test", "a"]),
        ("(mvn test -pl a -Dtest=A#b && mvn test -Dtest=A#c) | cat", "maven", "mvn test -pl a", []),
        ("(yarn test a.test.ts) | cat", "jest", "yarn test", ["a.test.ts"]),
    ],
)
def test_agents_are_shown_the_runner_and_not_which_tests_are_hidden(tmp_path, line, runner, shown, hidden):
    script = f"cd /testbed\n: '>>>>> Start Test Output'\n{line}\n: '>>>>> End Test Output'\n"
    row = read(tmp_path, version="1", eval_script=script, log_parser=f"parse_log_{runner}")
    recipe = row.task().recipe
    assert (recipe.runner, recipe.test_command, row.answers().test_targets) == (runner, shown, hidden)
    assert recipe.image.name == "swebench/sweb.eval.x86_64.org_1776_repo-1:latest"


def test_the_authors_rl_rows(tmp_path):
    candidates = [{"patch_text": "right", "label": "pass"}, {"patch": "gold", "source_type": "gold"}]
    inner = {"image_url": "i", "workdir": "/w", "install_config": {"test_cmd": "pytest -q"}}
    metadata = {"test_patch": "t", "patch_candidates": json.dumps(candidates), "metadata": inner}
    row = read(tmp_path, problem_statement=None, text="The issue", patch="gold", metadata=metadata)
    task = row.task()
    assert (task.issue, task.recipe.image.workdir, task.recipe.test_command) == (
        "The issue",
        "/w",
        "pytest -q",
    )
    assert (row.test_patch, [(c.model_patch, c.right) for c in row.candidates]) == (b"t", [(b"right", True)])


def test_an_image_needs_docker(alone, tmp_path):
    read(tmp_path, image="i", patch="p")
    arguments = ["grade", tmp_path / "rows.jsonl", "--patches", "gold", "--out", tmp_path / "log"]
    assert "--sandbox docker" in alone(*arguments, status=2)


@pytest.fixture(scope="module")
def hub():
    """The Hub's file listing and downloads, for one data set."""
    row = {"problem_statement": "x", "image": "i"}
    held = {f"data/{s}-00000-of-00001.jsonl": json.dumps(row | {"instance_id": s}) for s in ("dev", "test")}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            listing = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in (*held, "README.md")]
            body = (held[name] if name else json.dumps(listing)).encode()
            known = "/org/set/" in self.path
            body = body if known else b'{"error": "Repository not found"}'
            self.send_response(200 if known else 404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("org/set", "read test"),
        ("org/set:dev", "read dev"),
        ("org/set:train", "no data files for train"),
        ("org/other", "neither a file nor a data set"),
    ],
)
def test_a_data_sets_name(hub, tmp_path, name, said):
    code = (
        "import pathlib, sys; from execcritic.inputs.tasks import read_tasks\n"
        "print('read', *(row.instance_id for row in read_tasks(pathlib.Path(sys.argv[1]))))"
    )
    env = {"PATH": os.environ["PATH"], "HF_ENDPOINT": hub, "HF_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code, name], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert said in (done.stdout or done.stderr).splitlines()[-1]
