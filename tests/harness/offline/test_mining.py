import csv
import json
import subprocess

import pytest

from execcritic_harness.offline.mining.history import History
from execcritic_harness.offline.mining.parts import parts_of
from execcritic_harness.offline.mining.statements import FROM_COMMIT
from support import CALC, PROJECT, SOURCE, TEST, WRONG, Script, read_rows, source_patch, write_rows
from support.projects import PROJECTS
from support.repositories import commit, git, untouched

FIXED = CALC.replace("//", "/")


def dropped(folder):
    with (folder / "dropped.csv").open(newline="") as file:
        return {row["subject"]: row["reason"] for row in csv.DictReader(file)}


@pytest.mark.slow
def test_a_history_becomes_tasks_that_run(cli, models, tmp_path):
    repo, out = tmp_path / "calc", tmp_path / "mined"
    base = commit(repo, "Start", PROJECT)
    git(repo, "switch", "-qc", "topic")
    old = PROJECT["tests/test_old.py"] + "\n\ndef test_never():\n    assert 0\n"
    commit(
        repo,
        "Test",
        {"tests/test_new.py": TEST, "tests/test_old.py": old, "tests/test_gpu.py": "import cupy\n"},
    )
    commit(repo, "Divide\n\nFixes #12", {SOURCE: FIXED, "src/calc/extra.py": "UNTESTED = 1\n"})
    git(repo, "switch", "-q", "main")
    git(repo, "merge", "-q", "--no-ff", "topic")
    commit(repo, "=Prose", {"README.md": "Sums\n", ".github/workflows/run-tests.yml": "on: push\n"})
    commit(repo, "Only tests", {"tests/test_new.py": TEST + "# More\n"})
    commit(repo, "Tidy", {"tests/test_new.py": TEST, SOURCE: FIXED + "# Tidy\n"})
    commit(repo, "Huge", {"tests/test_new.py": "\n" * 3000, SOURCE: FIXED})
    (tmp_path / "issues.csv").write_text("Title,Description,Issue ID\nMean is rounded,It should not be.,12\n")
    before, mine = untouched(repo), ["tasks", "mine", repo, "--out", out, "--runs", 2]

    assert "Kept 1 of 6 commits" in cli(*mine)
    assert untouched(repo) == before
    assert dropped(out) == {
        "Start": "it has no parent",
        "'=Prose": "it changes no tests",
        "Only tests": "it changes no source",
        "Tidy": "no test fails on Base and passes on Gold",
        "Huge": "it is too large",
    }
    (task,) = read_rows(out / "tasks.jsonl")
    assert (task["base_commit"], task["issue_source"]) == (base, "commit_message")
    assert task["problem_statement"].endswith(FROM_COMMIT)
    assert task["FAIL_TO_PASS"] == ["tests/test_new.py::test_half"]
    assert task["PASS_TO_PASS"] == ["tests/test_old.py::test_whole"]
    assert "tests/" not in task["patch"] and "src/" not in task["test_patch"]
    (part,) = task["patch_candidates"]
    assert (part["resolved"], "UNTESTED" in part["model_patch"], SOURCE in part["model_patch"]) == (
        False,
        True,
        False,
    )

    patches = [
        {"instance_id": task["instance_id"], "model_patch": p} for p in (WRONG, source_patch("//", "* 1.0 /"))
    ]
    cli("grade", out, "--patches", write_rows(tmp_path / "p.jsonl", *patches), "--out", tmp_path / "earlier")
    cli(*mine, "--issues", tmp_path / "issues.csv", "--from", tmp_path / "earlier")
    (task,) = read_rows(out / "tasks.jsonl")
    assert (task["problem_statement"], task["issues"]) == ("Mean is rounded\n\nIt should not be.", ["#12"])
    earlier = [c for c in task["patch_candidates"] if c["source_type"] == "earlier_run"]
    assert {"* 1.0" in c["model_patch"]: c["resolved"] for c in earlier} == {True: True, False: False}

    cli("run", out / "tasks.jsonl", "--out", tmp_path / "log", *models.flags(Script()))
    (row,) = read_rows(tmp_path / "log/results.jsonl")
    assert (row["resolved"], row["passes_on_gold"], row["balanced_accuracy"]) == (True, True, 1.0)


def test_every_part_of_gold_applies_and_none_is_the_whole(tmp_path):
    lines = [f"{n}\n" for n in range(40)]
    commit(tmp_path, "Start", {"a.py": "".join(lines), "b.py": "1\n"})
    commit(tmp_path, "All", {"a.py": "".join(["x\n", "y\n", *lines[:-1]]), "b.py": "2\n", "NEWS.md": "z\n"})
    parts = list(parts_of(git(tmp_path, "diff", "HEAD~").encode() + b"\n"))
    assert [part.count(b"\n@@ ") for part in parts] == [3, 3, 3, 2, 2, 2]
    assert all(b"NEWS.md" in part for part in parts)
    git(tmp_path, "checkout", "-q", "HEAD~")
    for part in parts:
        subprocess.run(["git", "apply", "--check"], cwd=tmp_path, input=part, check=True)


def test_ranges_add_up(tmp_path):
    shas = [commit(tmp_path, "Step", {"a": str(n)}) for n in range(4)]
    found = History(tmp_path).commits([f"{shas[3]}^!", f"{shas[1]}^!", "HEAD~..HEAD"], 10)
    assert [one.sha for one in found] == [shas[3], shas[1]]


def test_bad_input_is_refused_before_anything_is_built(alone, tmp_path):
    commit(repo := tmp_path / "calc", "Start", PROJECT)
    (own := tmp_path / "own.jsonl").write_text("precious")
    assert "Give the repository's root" in alone("tasks", "mine", repo / "src", status=2)
    assert "Check --commits" in alone("tasks", "mine", repo, "--commits", "v9..", status=2)
    assert "did not write" in alone("tasks", "mine", repo, "--out", own, status=2)
    assert own.read_text() == "precious"


@pytest.mark.slow
def test_flaky_tests_and_broken_builds_make_no_task(alone, tmp_path):
    commit(repo := tmp_path / "calc", "Start", PROJECT)
    coin = "import os\n" + TEST.replace("1.5", "1.5 and os.urandom(1)[0] < 128")
    commit(
        repo, "Coin", {SOURCE: FIXED, "tests/test_coin.py": coin, "pyproject.toml": PROJECT["pyproject.toml"]}
    )
    commit(repo, "Break", {"pyproject.toml": "["})
    commit(repo, "Mend", {"pyproject.toml": PROJECT["pyproject.toml"], "tests/test_new.py": TEST})
    alone("tasks", "mine", repo, "--out", tmp_path / "mined", "--runs", 20, status=1)
    reasons = dropped(tmp_path / "mined")
    assert reasons["Mend"] == "its environment does not build"
    assert reasons["Coin"] in ("its tests are flaky", "its tests do not pass on Gold")


@pytest.mark.slow
@pytest.mark.parametrize("project", PROJECTS)
def test_each_language(cli, tmp_path, project):
    commit(repo := tmp_path / "calc", "Start", project.files)
    files = {**project.files, project.source: project.fixed}
    commit(repo, "Add", {**files, project.path: files.get(project.path, "") + project.test(project.check)})
    flags = [
        word for key, value in project.environment.items() for word in (f"--{key.replace('_', '-')}", value)
    ]
    cli("tasks", "mine", repo, "--out", tasks := tmp_path / "tasks.jsonl", "--runs", 2, *flags)
    assert len(json.loads(tasks.read_text())["FAIL_TO_PASS"]) == 1
    cli("tasks", "check", tasks, "--runs", 1)
