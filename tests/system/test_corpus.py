"""Real SWE-bench tasks, from the corpus beside the checkout."""

from pathlib import Path

import pytest

from execcritic_cli.demo.server import call
from support import SUBMIT, Script, bash, contract, finish, read_rows, write, write_rows

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
TASKS, CANDIDATES = CORPUS / "tasks.jsonl", CORPUS / "candidates.jsonl"
ONE_OF_EACH_RUNNER = [
    "pallets__flask-4992",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("django__django-15851", "sympy__sympy-24909")),
]

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not in ../shared")


def rows_of(path, name):
    return [row for row in read_rows(path) if row["instance_id"] == name]


def apply(patch):
    return [write("/tmp/patch", patch), bash("git reset -q --hard && git clean -fdq && git apply /tmp/patch")]


@pytest.mark.parametrize("name", ONE_OF_EACH_RUNNER)
def test_the_oracle_fails_a_real_wrong_candidate_and_a_revision_passes(cli, models, tmp_path, name):
    (task,) = rows_of(TASKS, name)
    wrong = next(row for row in rows_of(CANDIDATES, name) if row["local_not_passing"]["fail_to_pass"])
    flags = ["--tests", "oracle", "--patches", write_rows(tmp_path / "wrong.jsonl", wrong)]
    flags += models.flags(Script(repair=[*apply(task["patch"]), SUBMIT]))
    cli("run", TASKS, "--ids", name, "--out", tmp_path / "log", *flags)
    (row,) = read_rows(tmp_path / "log/results.jsonl")
    assert (row["verdicts"], row["round0_resolved"], row["resolved"]) == (["FAIL", "PASS"], False, True)


@pytest.mark.parametrize("name", ONE_OF_EACH_RUNNER)
def test_a_test_agents_bundle_freezes(cli, models, tmp_path, name):
    (task,) = rows_of(TASKS, name)
    recipe = task["environment"]
    command = " ".join([recipe["test_command"], *recipe["test_targets"]])
    submit = call("submit_test", command=command, contract=contract(*recipe["fail_to_pass"]))
    flags = models.flags(Script(test=[*apply(task["test_patch"]), submit]))
    cli("run", TASKS, "--ids", name, "--role", "test", "--out", tmp_path / "log", *flags)
    (row,) = read_rows(tmp_path / "log/results.jsonl")
    assert (row["gate"], row["passes_on_gold"]) == ("frozen", True)


def grade(cli, patches, out):
    """It may have to build every environment."""
    return finish(cli.start("grade", TASKS, "--patches", patches, "--out", out), seconds=3600)


@pytest.mark.slow
def test_gold_resolves_every_task(cli, tmp_path):
    assert "Resolved: 30 of 30" in grade(cli, "gold", tmp_path / "log")


@pytest.mark.slow
def test_grades_agree_with_every_label(cli, tmp_path):
    labelled = [{**row, "model_name_or_path": str(n)} for n, row in enumerate(read_rows(CANDIDATES))]
    grade(cli, write_rows(tmp_path / "p.jsonl", *labelled), tmp_path / "log")
    graded = {row["model_name_or_path"]: row["resolved"] for row in read_rows(tmp_path / "log/results.jsonl")}
    assert graded == {row["model_name_or_path"]: bool(row["local_resolved"]) for row in labelled}
