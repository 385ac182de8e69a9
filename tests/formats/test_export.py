import json
from collections import Counter

import pyarrow.parquet
import pytest

from execcritic.errors import InputError
from execcritic.formats.export import export as export_logs
from execcritic.logs import Log
from execcritic.protocol.rewards import RewardSettings
from execcritic_learner.data.groups import training_group
from support import read_rows


@pytest.fixture
def export(command, tmp_path):
    def run(log, kind, *more, name="out.jsonl"):
        command("export", log, "--format", kind, "--out", tmp_path / name, *more)
        return tmp_path / name

    return run


def test_parquet_holds_the_sampled_tokens_and_other_rewards(export, log):
    path = export(
        log, "parquet", "--role", "repair", "--reward", "resolved_after_revision=7", name="x.parquet"
    )
    rows = {row["instance_id"]: row for row in pyarrow.parquet.read_table(path).to_pylist()}
    assert {name: row["reward"] for name, row in rows.items()} == {
        "rescued": 7,
        "harmed": 0.2,
        "untested": None,
    }
    row = rows["harmed"]
    assert (row["token_ids"], row["policy_version"]) == (list(range(40)), "scripted")
    assert row["loss_mask"] == ([False] * 7 + [True] * 3) * 4
    assert row["logprobs"] == ([0] * 7 + [-0.25] * 3) * 4


def test_parquet_is_what_the_learner_trains_on(export, many):
    table = pyarrow.parquet.read_table(export(many, "parquet", "--role", "test", name="x.parquet"))
    rows = [row for row in table.to_pylist() if row["instance_id"] == "task-00001"]
    episodes = [Log(many).episode(name) for name in Log(many).matching("task-00001")]
    group = training_group("", episodes, "test-0", RewardSettings(), 10**6)
    assert [row["reward"] for row in rows] == group.rewards
    assert [row["token_ids"] for row in rows] == [sequence.ids for _, sequence in group.sequences]
    assert len({row["group"] for row in rows}) == 1


def test_sft_takes_what_succeeded(command, export, log):
    rows = read_rows(export(log, "sft"))
    assert [(row["instance_id"], row["role"]) for row in rows] == [
        *(("rescued", "test"), ("rescued", "repair"), ("untested", "repair"))
    ]
    assert "3 left out: it did not succeed" in command.err
    reply = rows[2]["messages"][2]
    assert reply["reasoning_content"] == "The division rounds down."
    assert reply["tool_calls"][0]["function"]["arguments"]["command"].startswith("sed -i")
    assert len(read_rows(export(log, "sft", "--all"))) == 6


def test_predictions_and_tests(command, export, log, many):
    patches = {row["instance_id"]: row["patch"] for row in read_rows(log / "results.jsonl")}
    assert read_rows(export(log, "swebench")) == [
        {"instance_id": name, "model_name_or_path": "scripted", "model_patch": patch}
        for name, patch in patches.items()
    ]
    tests = {row["instance_id"]: row["model_patch"] for row in read_rows(export(log, "swt"))}
    assert list(tests) == ["harmed", "rescued"]
    assert "+    assert calc.mean([1, 2]) == 7\n" in tests["harmed"]
    export(many, "swebench")
    assert "--sample picks it" in command.err
    names = Counter(row["instance_id"] for row in read_rows(export(many, "swebench", "--sample", 1)))
    assert set(names.values()) == {1}


def test_the_function_says_what_it_wrote_and_left_out(log, tmp_path):
    done = export_logs(log, "sft", tmp_path / "a.jsonl", role="repair")
    assert (done.written, done.left_out) == (2, {"it did not succeed; --all takes it": 1})
    twice = export_logs([Log(log), str(log)], "swebench", tmp_path / "b.jsonl")
    assert (twice.written, twice.repeated_tasks) == (6, 3)
    with pytest.raises(InputError, match="Give one of parquet, sft"):
        export_logs(log, "csv", tmp_path / "c")
    with pytest.raises(InputError, match="no role 'judge'"):
        export_logs(log, "sft", tmp_path / "c", role="judge")


def test_atif_comes_back_as_it_left(command, export, log, tmp_path):
    command("import", export(log, "atif", name="folder"), "--out", tmp_path / "again")

    def lessons(folder):
        return sorted(json.dumps([r["messages"], r["tools"]]) for r in read_rows(export(folder, "sft")))

    assert lessons(tmp_path / "again") == lessons(log)
    assert read_rows(export(tmp_path / "again", "swebench")) == read_rows(export(log, "swebench"))


@pytest.mark.parametrize(
    ("kind", "out", "message"),
    [
        ("sft", "log/run.json", "part of the log"),
        ("sft", "log", "is a folder"),
        ("atif", "log/events", "part of"),
    ],
)
def test_the_log_is_not_written_over(export, log, kind, out, message):
    with pytest.raises(InputError, match=message):
        export(log, kind, name=out)


def test_a_failed_export_leaves_the_earlier_file(export, log):
    before = export(log, "swebench").read_bytes()
    (log / "events" / "zz.pb").write_bytes(b"\x02\xff\xff\x00\x00")
    with pytest.raises(InputError, match=r"zz\.pb is damaged"):
        export(log, "swebench")
    assert (log.parent / "out.jsonl").read_bytes() == before


def test_atif_is_valid_under_harbors_models(export, log, many):
    models = pytest.importorskip("harbor.models.trajectories")
    for row in (*read_rows(export(log, "atif")), *read_rows(export(many, "atif"))):
        assert models.Trajectory.model_validate(row).steps[2].source == "agent"
