import contextlib
import json
import random
import shutil

import pytest

from execcritic.analysis.report import paired_interval
from execcritic.analysis.summaries import summarise
from execcritic.errors import InputError
from execcritic.logs import Log
from execcritic.logs.outputs import write_outputs
from execcritic.logs.store import LogWriter
from execcritic.protocol.rewards import RewardSettings
from execcritic.settings import Settings
from support import KEPT, read_rows
from support.generated_logs import rewrite, write_many
from support.recount import assert_counts


def with_results(folder):
    with contextlib.closing(LogWriter(folder)) as log:
        write_outputs(log, RewardSettings())
    return folder


def test_counts_equal_those_from_results(command, many, tmp_path):
    log = with_results(shutil.copytree(many, tmp_path / "log"))
    report, rows = json.loads(command("report", log, "--json")), read_rows(log / "results.jsonl")
    assert_counts(report, log)
    assert min(report[key] for key in ("masked", "rescued", "harmed")) > 0
    assert report["graded"] == 97, "masked episodes and failed gates stay in the denominator"
    for key in ("test_reward", "repair_reward"):
        given = [row[key] for row in rows if row[key] is not None]
        assert report[key] == pytest.approx(sum(given) / len(given))
    failed = [row for row in rows if row["runner"] == "cargo" and row["gate"] == "failed"]
    listed = report["tests_by_language"]["Rust"]["gate_failures"]
    assert sorted((f["reason"], f["fault"]) for f in listed for _ in range(f["count"])) == sorted(
        (row["refusals"][-1], row["test_fault"]) for row in failed
    )


def test_the_terminal_names_the_tasks(command, log):
    text = command("report", log)
    assert "Tasks rescued: rescued\nTasks harmed: harmed\n" in text
    assert "malformed_replies" in text


def test_extra_turns_tokens_and_cost(command, log, tmp_path):
    (config := tmp_path / "prices.toml").write_text("[prices.scripted]\ninput = 1e6\noutput = 2e6\n")
    spent = json.loads(command("report", log, "--json", "--config", config))["spent"]
    # A scripted turn N has a prompt of 10 N + 7 tokens and a reply of 3. Four turns revise.
    prompts = (37 + 47) + (27 + 37)
    assert spent["revisions"] == {"turns": 4, "tokens": prompts + 12, "money": prompts + 24}
    assert json.loads(command("report", log, "--json"))["spent"]["revisions"]["money"] is None


def test_other_rewards_rescore_the_log(command, log):
    assert json.loads(command("report", log, "--json"))["repair_reward"] == pytest.approx(0.6)
    other = command("report", log, "--json", "--reward", "not_resolved=0", "--reward", "Perfect = 4")
    assert json.loads(other)["repair_reward"] == 0.5
    assert json.loads(other)["test_reward"] == pytest.approx((4 + 0 - 0.2) / 3)
    with pytest.raises(InputError, match="bonus"):
        command("report", log, "--reward", "bonus=1")


def test_unfinished_episodes_and_empty_logs_are_counted_as_such(command, log, tmp_path):
    episode = Log(log).only("rescued")
    rewrite(log, episode.id, episode.events[:-1])
    assert "2 episodes of 2 tasks, and 1 unfinished" in command("report", log)
    empty = write_many(tmp_path / "empty", 0)
    assert "0 episodes" in command("report", empty, log)


def test_runs_are_compared(command, tmp_path):
    runs = {"own": {}, "oracle": {"oracle": True, "seed": 1}, "other": {"model": "other", "seed": 2}}
    logs = [with_results(write_many(tmp_path / name, 30, samples=1, **more)) for name, more in runs.items()]
    whole = json.loads(command("report", *logs, "--json"))
    rows = [read_rows(log / "results.jsonl") for log in logs]
    assert [(cell["tests"], cell["repair_agent"], cell["resolved"]) for cell in whole["table"]] == [
        (*key, sum(bool(row["resolved"]) for row in some))
        for key, some in zip([("dice", "dice"), ("oracle", "dice"), ("other", "other")], rows, strict=True)
    ]
    masked = {row["instance_id"] for row in rows[0] + rows[1] if row["masked"]}
    own, oracle = ({row["instance_id"] for row in some if not row["resolved"]} - masked for some in rows[:2])
    (overlap,) = whole["overlaps"]
    assert (overlap["both_fail"], overlap["only_generated_fails"], overlap["only_oracle_fails"]) == (
        *map(len, (own & oracle, own - oracle, oracle - own)),
    )
    assert overlap["jaccard"] == len(own & oracle) / len(own | oracle)
    assert "Round 0 of all runs" in command("report", *logs)


@pytest.mark.parametrize(("preset", "expected"), [("", "guarded"), ("paper", "paper")])
def test_a_recorded_preset_is_believed_over_the_rules(preset, expected):
    episode = next(iter(Log(KEPT / "guarded")))
    episode.state.spec.preset = preset
    assert summarise(episode, Settings()).preset == expected


def test_repeating_a_task_adds_no_certainty():
    once = [[1]] * 6 + [[-1]] * 2 + [[0]] * 12
    assert paired_interval([changes * 8 for changes in once]) == pytest.approx(paired_interval(once))
    low, high = paired_interval([[0]] * 5)
    assert low < 0 < high


@pytest.mark.parametrize(("tasks", "samples"), [(10, 1), (10, 8), (100, 3)])
def test_the_interval_covers_the_true_gain(tasks, samples):
    """A fifth of the tasks are mostly rescued, and a tenth mostly harmed."""
    dice, gain = random.Random(0), 0.8 * (0.2 - 0.1)

    def run():
        for kind in dice.choices([1, -1, 0], [0.2, 0.1, 0.7], k=tasks):
            yield [kind * (dice.random() < 0.8) for _ in range(samples)]

    intervals = [paired_interval(run()) for _ in range(500)]
    assert sum(low <= gain <= high for low, high in intervals) >= 0.93 * 500
