"""Files as people save them."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from execcritic.errors import InputError
from execcritic.inputs import files
from execcritic.inputs.rows import read_rows
from execcritic.inputs.supplied import BundleRow, CandidateRow, PatchRow
from execcritic.inputs.tasks import read_tasks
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
