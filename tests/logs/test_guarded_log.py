"""Episodes of the guarded preset, from a kept log."""

import json
import shutil
from pathlib import Path

import pytest

from execcritic.logs import Log
from execcritic.protocol.checksums import with_checksum
from support import read_rows
from support.generated_logs import rewrite
from support.recount import assert_counts

LOG = Path(__file__).parent / "kept" / "guarded"

STORIES = {
    "disputed": [
        'test_disputed: the repair agent holds the test wrong ("It is 1.5."), so Round 0 stands unverified.',
        "checks: test-0 FAIL, test-1 FAIL; 0 pass, 1 must",
        "guard: 1 of 1 existing tests broken in tests/test_old.py",
        "declares the test wrong\n          Its reason: It is 1.5.",
        "falls back to round 0, unverified",
    ],
    "excused": [
        "passed: 2 of 3 checks passed after revision 1 (it breaks 1 existing test). 1 of 3 checks are",
        "test-0 FAIL, test-1 PASS, test-2 PASS; 2 pass, 2 must",
        "Its reason: The issue says so.",
        "tests/test_old.py::test_whole (excused)",
    ],
    "selected": [
        "and the repair agent had no revision left, so Round 0 stands unverified.",
        "passed over: m0: passes 0 of 3 checks",
        "chosen: m1: passes 1 of 3 checks, and breaks 0 existing tests",
        "falls back to round 0, unverified",
    ],
}


@pytest.mark.parametrize("name", STORIES)
def test_the_story(command, name):
    story = command("show", LOG, name)
    assert STORIES[name][0] in story.splitlines()[0]
    assert [part for part in STORIES[name] if part not in story] == []


def test_it_is_reported_apart_from_the_papers_rules(command, log):
    whole = json.loads(command("report", LOG, log, "--json"))
    assert_counts(whole["logs"][str(LOG)], LOG)
    assert whole["logs"][str(LOG)]["fell_back"] == 2
    assert [cell["tests"].endswith(", guarded") for cell in whole["table"]] == [True, False]
    assert "3 of 3 episodes are whole" in command("replay", LOG)


def test_exports_take_the_patch_that_stands_and_every_seat(command, tmp_path):
    def export(kind):
        command("export", LOG, "--format", kind, "--out", tmp_path / "x.out")
        return read_rows(tmp_path / "x.out")

    assert "+    return sum(values) / len(values)\n" in export("swebench")[2]["model_patch"]
    assert "== 1.5" in export("swt")[1]["model_patch"]
    assert [(row["instance_id"], row["role"]) for row in export("sft")] == [("disputed", "repair")]
    assert len(export("atif")[0]["subagent_trajectories"]) == 2


def test_a_guard_that_now_finds_otherwise_is_the_first_difference(command, tmp_path):
    log = shutil.copytree(LOG, tmp_path / "log")
    episode = Log(log).only("excused")
    episode.first("round_checked").round_checked.guard.tests = 9
    rewrite(log, episode.id, map(with_checksum, episode.events))
    said = command("replay", log, "excused", "--execute", status=1)
    assert "the guard's result differs" in said
    assert "-tests: 9\n+tests: 1\n" in said


@pytest.mark.slow
def test_each_episode_runs_the_same_again(command):
    assert "3 of 3 episodes ran the same again" in command("replay", LOG, "--execute")
