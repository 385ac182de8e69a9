"""Exports of trackers, and which ticket a commit is about."""

import json

import pytest

from execcritic.errors import InputError
from execcritic.inputs.tracker import TrackerIssue, read_tracker
from execcritic_harness.offline.mining.history import Commit
from execcritic_harness.offline.mining.statements import FROM_COMMIT, statement

TITLE, BODY = "Mean is rounded", 'It gives 1; "1.5" is right,\nsurely.'
CELL = '"It gives 1; ""1.5"" is right,\nsurely."'
REST = {
    "id": 9001,
    "number": 12,
    "title": TITLE,
    "body": BODY,
    "url": "https://api.github.com/repos/o/r/issues/12",
}
OTHER = {"number": 13, "title": "Other", "body": None}
LINES = [
    {"type": "text", "text": BODY.split("\n")[0]},
    {"type": "hardBreak"},
    {"type": "text", "text": "surely."},
]
TREE = {"type": "doc", "content": [{"type": "paragraph", "content": LINES}]}
EXPORTS = {
    "github": ("#12", json.dumps([REST, OTHER], indent=2)),
    "github pages": ("#12", json.dumps([OTHER]) + json.dumps([REST])),
    "github slurped": ("#12", json.dumps([[OTHER], [REST]])),
    "github search": ("#12", json.dumps({"total_count": 1, "items": [REST]})),
    "github graphql": ("#12", json.dumps({"data": {"repository": {"issues": {"nodes": [REST]}}}})),
    "gitlab lines": ("#12", json.dumps({"id": 7, "iid": 12, "title": TITLE, "description": BODY}) + "\n\n"),
    "gitlab csv": ("#12", f"Title,Description,Issue ID,State\n{TITLE},{CELL},12,Closed\n"),
    "gitlab work items": ("#12", f"ID,IID,Title,Description\n9001,12,{TITLE},{CELL}\n"),
    "jira server": (
        "AB-12",
        json.dumps(
            {"issues": [{"id": "1", "key": "AB-12", "fields": {"summary": TITLE, "description": BODY}}]}
        ),
    ),
    "jira cloud": (
        "AB-12",
        json.dumps({"issues": [{"key": "AB-12", "fields": {"summary": TITLE, "description": TREE}}]}),
    ),
    "jira csv": (
        "AB-12",
        f"Summary,Issue key,Issue id,Description,Comment,Comment\n{TITLE},AB-12,1,{CELL},a,b\n",
    ),
    "spreadsheet": ("#12", f"sep=;\nOur issues\n\n NUMBER ;title;Body\n12.0;{TITLE};{CELL}\n;;\n"),
    "tabs": ("#12", f"Title\tURL\tBody\n{TITLE}\thttps://github.com/o/r/issues/12\t{CELL}\n"),
}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_issue(tmp_path, name, windows):
    key, text = EXPORTS[name]
    (tmp_path / "export").write_bytes(("\ufeff" + text.replace("\n", "\r\n") if windows else text).encode())
    assert read_tracker([tmp_path / "export"])[key].text == f"{TITLE}\n\n{BODY}"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "holds no issues"),
        (b'[{"number": 1, "title": "a"}]', "no field for its body"),
        (b'[{"number": 1, "title": "a", "body": "b"}', "not whole JSON"),
        (b'[{"id": "I_kwD", "title": "a", "body": "b"}]', "needs a number"),
        (b"number,title,body\n1,a,b\n1,a,c\n", ":3: #1 occurs twice"),
        (b"number,title,body\n1,a,b,c\n", "more cells"),
        (b'number,title,body\n1,a,"b\n2,c,d\n', "not CSV"),
        (b"a,b\n1,2\n", "Title or Summary column"),
        ("number,title,body\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_export_names_its_cause(tmp_path, data, said):
    (tmp_path / "export").write_bytes(data)
    with pytest.raises(InputError, match=said):
        read_tracker([tmp_path / "export"])


def test_a_nul_pasted_into_an_issue_is_dropped(tmp_path):
    (tmp_path / "a.csv").write_text("number,title,body\n1,Crash\0,It prints\0 this\n")
    (tmp_path / "b.json").write_text(json.dumps([{"number": 2, "title": "Hang\0", "body": None}]))
    assert [ticket.text for ticket in read_tracker([tmp_path]).values()] == [
        "Crash\n\nIt prints this",
        "Hang",
    ]


TICKETS = {
    ticket.key: ticket
    for ticket in (
        TrackerIssue("#1", "one", "https://github.com/o/r/issues/1"),
        TrackerIssue("#2", "two", "https://github.com/o/r/issues/2"),
        TrackerIssue("#3", "Use true division. Unlike #1, this closes #2", is_change=True),
        TrackerIssue("!4", "Closes #1", is_change=True),
        TrackerIssue("AB-5", "five"),
    )
}


@pytest.mark.parametrize(
    ("message", "issues", "link"),
    [
        ("Like #1. Fixes: #2", ["#2"], "closes"),
        ("Closes #1, #2 and AB-5", ["#1", "#2", "AB-5"], "closes"),
        ("Divide truly (#3)", ["#2"], "closes"),
        ("See merge request !4", ["#1"], "closes"),
        ("Merge branch 'bug/ab-5-mean'", ["AB-5"], "mentions"),
        ("GH-2 and #1", ["#2"], "mentions"),
        ("Resolves https://github.com/o/r/issues/2.", ["#2"], "closes"),
        ("Fixes o/r#1", ["#1"], "closes"),
        ("Fixes other/r#1, https://github.com/o/else/issues/2, #12, #1a and UTF-8", None, None),
    ],
)
def test_which_issue_a_commit_is_about(message, issues, link):
    found = statement(Commit("", [], "", message), [], TICKETS)
    assert (found.get("issues"), found.get("issue_link")) == (issues, link)
    assert found["issue_source"] == ("tracker" if issues else "commit_message")
    assert not issues or found["problem_statement"] == "\n\n".join(TICKETS[key].text for key in issues)


def test_a_merge_speaks_through_its_commits_without_their_trailers():
    merge = Commit("", [], "", "Merge pull request #9 from o/x\n\nMean")
    merged = [Commit("", [], "", "Divide truly\n\nSigned-off-by: t <t@invalid>")]
    assert statement(merge, merged, {})["problem_statement"] == f"Mean\n\nDivide truly\n\n{FROM_COMMIT}"
