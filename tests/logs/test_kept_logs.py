"""What earlier versions wrote still opens, and still means the same."""

import json

import pytest

from execcritic.errors import InputError
from execcritic.logs import Log
from support import read_rows
from support.recount import assert_counts


def test_results_follow_from_the_events_as_they_did(kept):
    now = {result.episode_id: result.row() for result in Log(kept).results()}
    then = read_rows(kept / "results.jsonl")
    assert len(then) == 3
    assert [{key: now[row["episode_id"]][key] for key in row} for row in then] == then


def test_it_is_shown_reported_and_replayed(command, kept):
    assert command("show", kept, "harmed").startswith("passed: the frozen test passed after revision 1.")
    assert_counts(json.loads(command("report", kept, "--json")), kept)
    assert "3 of 3 episodes are whole" in command("replay", kept)
    assert ("carry no hashes" in command.err) == (kept.name == "unsealed")


@pytest.mark.parametrize(
    ("kind", "count"), {"parquet": 6, "sft": 3, "atif": 3, "swebench": 3, "swt": 2, "otlp": 3}.items()
)
def test_it_is_exported(command, kept, tmp_path, kind, count):
    assert (
        command("export", kept, "--format", kind, "--out", tmp_path / "x.out") == f"Wrote {count} records.\n"
    )


def test_a_later_format_is_refused(log):
    (log / "run.json").write_text('{"format": 2, "run_id": "r"}')
    with pytest.raises(InputError, match="written by a later ExecCritic"):
        Log(log)
