"""Files as people save them."""

import json
import os
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from execcritic.errors import InputError
from execcritic.inputs import files
from execcritic.inputs.rows import read_rows
from execcritic.inputs.supplied import BundleRow, CandidateRow, PatchRow
from execcritic.inputs.tasks import read_tasks
from execcritic.inputs.tracker import read_tracker
from execcritic.logs.store import RolloutLog
from execcritic.settings import load_settings

NAMES = ["t.py::test[it's 日本]", "t.py::other"]
ROWS = [
    {
        "instance_id": name,
        "problem_statement": "Ошибка\u2028here\r\n",
        "patch": "a\r\n",
        "FAIL_TO_PASS": NAMES,
        "environment": {"sdist": "six==1.16.0"},
    }
    for name in ("a", "b")
]


def lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


def changed(**changes):
    return lines({**row, **changes} for row in ROWS)


def save(tmp_path, text, name="file.jsonl"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def meaning(path):
    return [(row.task(), row.answers()) for row in read_tasks(path)]


FORMS = {
    "BOM": "\ufeff" + lines(ROWS),
    "two files joined": "".join("\ufeff" + lines([row]) for row in ROWS),
    "CRLF and blank rows": "\r\n" + lines(ROWS, "\r\n \r\n"),
    "no final newline": lines(ROWS).rstrip("\n"),
    "letter case": lines({f" {key.upper()}": value for key, value in row.items()} for row in ROWS),
    "a list as JSON": changed(FAIL_TO_PASS=json.dumps(NAMES)),
    "a list as Python": changed(FAIL_TO_PASS=repr(NAMES)),
    "the environment as JSON": changed(environment='{"SDIST": "Six==1.16.0"}'),
    "columns of a data set's own": changed(
        PASS_TO_FAIL=["a"], FAIL_TO_FAIL=["a"], test_path="a.py", base_commit_date="2020", fail_to_pas=["a"]
    ),
    "nulls": changed(test_patch=None, PASS_TO_PASS=None),
    "a list": json.dumps(ROWS),
    "an indented list": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "by id": json.dumps({row["instance_id"]: row for row in ROWS}, indent=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_means_the_same(tmp_path, form):
    clean = meaning(save(tmp_path, lines(ROWS)))
    assert (clean[0][1].gold, list(clean[0][1].fail_to_pass)) == (b"a\r\n", NAMES)
    assert meaning(save(tmp_path, FORMS[form])) == clean


def test_parquet_and_a_folder_of_shards(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS[:1]), tmp_path / "0.parquet")
    save(tmp_path, lines(ROWS[1:]), "1.jsonl")
    assert meaning(tmp_path) == meaning(save(tmp_path, lines(ROWS), "whole"))


BAD = {
    "holds no tasks": "\n",
    "not UTF-8": lines(ROWS).encode("utf-16"),
    "file.jsonl:2: not JSON": lines(ROWS)[:-9],
    "file.jsonl:3: not JSON": "[\n{},\n{]",
    "nested too deeply": "[" * 100_000,
    "must be a JSON object": "[1]",
    "more than one row for a": lines(ROWS * 2),
    "occurs twice": '{"instance_id": "a", "instance_id": "b"}',
    "two keys spell `fail_to_pass`": changed(fail_to_pass=[]),
    "list with commas": changed(FAIL_TO_PASS="['a' 'b']"),
    "put the version in quotes": changed(environment={"sdist": "a==1", "python": 3.10}),
    "pakages": changed(environment={"sdist": "a==1", "pakages": []}),
    "add an `environment`": changed(environment=None),
    "no credentials": changed(environment={"git": "https://me:secret@example.com/r"}),
    "`PASS_2_PASS`; did you mean `PASS_TO_PASS`": changed(PASS_2_PASS=["a"]),
    "`P2P`; did you mean `PASS_TO_PASS`": changed(P2P=["a"]),
    "`PASSTOPASS`; did you mean": changed(passToPass=["a"], PASS_TO_PASS=None),
    "did you mean `test_patch`": changed(test_pacth="@@ -1 +1 @@\n"),
    "did you mean `environment`": changed(environment=None, image="a", enviroment={"install": "make"}),
    "wrong type": changed(install_config=3),
}


@pytest.mark.parametrize("said", BAD)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, said):
    with pytest.raises(InputError, match=said):
        read_tasks(save(tmp_path, BAD[said]))


def test_a_cut_parquet_file_and_a_row_over_the_limit(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read_tasks(save(tmp_path, "PAR1", "x.parquet"))
    monkeypatch.setattr(files, "MAX_ROW_CHARS", 100)
    with pytest.raises(InputError, match="a row may have 100 characters"):
        read_tasks(save(tmp_path, lines(ROWS)))


@pytest.mark.parametrize("form", ["a list", "by id"])
def test_one_line_may_hold_many_rows_and_so_be_longer_than_one(tmp_path, monkeypatch, form):
    monkeypatch.setattr(files, "MAX_ROW_CHARS", 300)
    assert len(read_tasks(save(tmp_path, json.dumps(json.loads(FORMS[form]))))) == 2


@pytest.mark.parametrize(
    ("read", "name", "head", "mebibytes", "said"),
    [
        (read_tasks, "a.json", '[{"instance_id": "', 1100, "one JSON value may have 1,024 MiB"),
        (read_tasks, "a.json", "{\n", 1100, "one JSON value"),
        (read_tasks, "a.jsonl", '{"instance_id": "', 900, "a.jsonl:1: a row may have"),
        (read_tasks, "a.jsonl", lines(ROWS) + "[", 900, "a.jsonl:3: a row may have"),
        (read_tasks, "a.patch", "", 900, "over 32 MiB"),
        (lambda path: read_tracker([path]), "a.csv", "", 1100, "over 1 GiB"),
        (load_settings, "a.toml", "", 900, "over 16 MiB"),
        (lambda path: RolloutLog(path.parent), "run.json", "", 900, "over 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_huge_file_is_refused_before_it_is_read(tmp_path, read, name, head, mebibytes, said):
    os.truncate(path := save(tmp_path, head, name), mebibytes << 20)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=said):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 150 << 20
    finally:
        tracemalloc.stop()


def test_a_file_with_no_end_and_a_parquet_file_that_swells(tmp_path, monkeypatch):
    (tmp_path / "a.patch").symlink_to("/dev/zero")
    with pytest.raises(InputError, match="over 32 MiB"):
        read_rows(tmp_path / "a.patch", PatchRow)
    pyarrow.parquet.write_table(pyarrow.table({"patch": ["a" * 10_000]}), tmp_path / "a.parquet")
    monkeypatch.setattr(files, "MAX_ROW_CHARS", 5000)
    with pytest.raises(InputError, match="a row may have"):
        read_tasks(tmp_path / "a.parquet")


def test_a_bad_row_of_another_task_does_not_matter(tmp_path):
    path = save(tmp_path, lines([*ROWS, {"instance_id": "c"}]))
    assert [row.instance_id for row in read_tasks(path, frozenset({"b"}))] == ["b"]


@pytest.mark.parametrize(
    "content",
    [
        {"instance_id": "o__r-1", "model_patch": "p"},
        [{"instance_id": "o__r-1", "patch": "p", "prefix": "x"}],
        {"o__r-1": {"model_patch": "p"}},
        {"o__r-1": {"model_patch": "other", "samples": [{"model_patch": "p"}]}},
        {"org": "o", "repo": "r", "number": 1, "fix_patch": "p"},
        {"instance_id": "o__r-1", "test_result": {"git_patch": "p"}},
    ],
)
def test_predictions(tmp_path, content):
    rows = read_rows(save(tmp_path, json.dumps(content, indent=1)), PatchRow)
    assert [(row.instance_id, row.model_patch) for row in rows] == [("o__r-1", b"p")]


def test_a_misspelt_patch_is_not_an_empty_one(tmp_path):
    with pytest.raises(InputError, match="`model_patch` is missing"):
        read_rows(save(tmp_path, '{"instance_id": "a", "modelpatch": "p"}'), PatchRow)


@pytest.mark.parametrize(
    ("label", "right"),
    [
        ({"resolved": "Yes"}, True),
        ({"verify_status": "unresolved"}, False),
        ({"local_resolved": False, "published_resolved": True}, False),
        ({"resolved_count": 2, "unresolved_count": 0}, True),
        ({"resolved_count": 2, "unresolved_count": 1}, None),
    ],
)
def test_labels(tmp_path, label, right):
    path = save(tmp_path, lines([{"instance_id": "a", "model_patch": "p", **label}]))
    assert read_rows(path, CandidateRow)[0].right is right


def test_the_authors_test_map(tmp_path):
    entries = [
        {"test_patch": "p", "test_command": "cd /testbed && pytest t.py"},
        {"code": "x = 1\n", "filename": "t.py", "command": "pytest t.py"},
    ]
    bundles = [row.bundle() for row in read_rows(save(tmp_path, json.dumps({"a": entries})), BundleRow)]
    assert [bundle.command for bundle in bundles] == ["pytest t.py"] * 2
    assert [bundle.patch for bundle in bundles] == [
        b"p",
        b"--- /dev/null\n+++ b/t.py\n@@ -0,0 +1,1 @@\n+x = 1\n",
    ]


def test_settings(tmp_path, monkeypatch):
    path = save(tmp_path, '\ufeffmodel = "モデル"\r\n\r\n[rules]\r\ntest_turns = 3\r\nmax_revisions = 3\r\n')
    monkeypatch.setenv("EXECCRITIC_RULES__TEST_TURNS", "2")
    settings = load_settings(path, {"rules": {"max_revisions": 1}})
    assert (settings.model, settings.rules.test_turns, settings.rules.max_revisions) == ("モデル", 2, 1)
    with pytest.raises(InputError, match=r"rules\.test_turn"):
        load_settings(save(tmp_path, "[rules]\ntest_turn = 3"))
