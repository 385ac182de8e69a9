"""Real candidates as Round 0 against real generated tests, and every command that starts from their log."""

import json
from pathlib import Path

import pytest

from execcritic.logs import Log
from support import SUBMIT, Script, bash, read_rows, write, write_rows

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
TASKS, CANDIDATES = CORPUS / "tasks.jsonl", CORPUS / "candidates.jsonl"
NAMES = ["django__django-15789", "django__django-15851", "pallets__flask-4992", "sympy__sympy-21847"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not in ../shared"),
]


def rows_of(path, name):
    return [row for row in read_rows(path) if row["instance_id"] == name]


def reviser(pick):
    """Stands in for a repair model: it swaps the patch for another of the task's real candidates."""

    def offer(request):
        asked = request["messages"][1]["content"]
        task = next(row for row in read_rows(TASKS) if row["problem_statement"][:40] in asked)
        return write(
            "/tmp/patch", pick(rows_of(CANDIDATES, task["instance_id"]))["model_patch"].strip() + "\n"
        )

    return Script(
        repair=[offer, bash("git reset -q --hard; git clean -fdq; patch -sp1 < /tmp/patch"), SUBMIT]
    )


def test_a_corpus_run_is_reported_replayed_forked_and_exported(cli, models, tmp_path):
    log, generated = tmp_path / "log", CORPUS / "generated_tests.jsonl"
    patches = write_rows(tmp_path / "p.jsonl", *(row for n in NAMES for row in rows_of(CANDIDATES, n)[:3]))
    tests = write_rows(tmp_path / "t.jsonl", *(rows_of(generated, name)[0] for name in NAMES))
    given = ["--patches", patches, "--tests", tests, "--max-revisions", 1, "--ids", ",".join(NAMES)]
    cli("run", TASKS, *given, "--out", log, *models.flags(reviser(lambda rows: rows[5])))

    rows, report = read_rows(log / "results.jsonl"), json.loads(cli("report", log, "--json"))
    rescued = [row for row in rows if row["resolved"] and not row["round0_resolved"]]
    harmed = [row for row in rows if row["round0_resolved"] and not row["resolved"]]
    assert (report["graded"], report["rescued"], report["harmed"]) == (12, len(rescued), len(harmed))
    assert report["resolved"] == sum(row["resolved"] for row in rows)
    assert report["tests"]["base_to_gold"] == sum(bool(row["passes_on_gold"]) for row in rows)

    name = rescued[0]["episode_id"]
    assert "12 of 12 episodes are whole" in cli("replay", log)
    assert "1 of 1 episodes ran the same" in cli("replay", log, name, "--execute")

    step = next(step for step in Log(log).episode(name).steps if step.event.HasField("round_checked"))
    other = models.flags(reviser(lambda rows: [row for row in rows if not row["local_resolved"]][-1]))
    cli("fork", log, name, "--step", step.number, "--tasks", TASKS, "--out", tmp_path / "fork", *other)
    assert read_rows(tmp_path / "fork/results.jsonl")[0]["resolved"] is False

    for kind in ("sft", "atif", "swebench", "swt", "otlp"):
        cli("export", log, "--format", kind, "--out", tmp_path / f"{kind}.jsonl")
        assert read_rows(tmp_path / f"{kind}.jsonl")
