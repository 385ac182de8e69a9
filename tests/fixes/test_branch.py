import os
import subprocess

import pytest

from execcritic.errors import InputError
from execcritic.fixes.branch import Brancher
from execcritic.inputs.issues import Issue
from support import write_tree
from support.repositories import commit, git, untouched

ISSUE = Issue("# Mean is rounded!\n\nMore")
BRANCH = "execcritic/mean-is-rounded"


def patch(folder, before, after):
    """As the harness writes it: of the bytes on disk, from the folder that `fix` was given."""
    commit(folder, "Base", before)
    for name in set(before) - set(after):
        (folder / name).unlink()
    commit(folder, "Change", after)
    return git(folder, "diff", "--binary", "--no-renames", "HEAD~").encode() + b"\n"


def apply(repo, change, name=""):
    return Brancher(repo, name, repo / "log").commit([("Fix\n", [change])], ISSUE)


@pytest.fixture(autouse=True)
def no_identity(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def test_work_in_progress_is_left_alone_and_no_hook_runs(tmp_path):
    files = {"a.py": "1\n", "gone é.py": "1\n"}
    change = patch(tmp_path / "base", files, {"a.py": "2\n", "new/b.py": "3\n"})
    head = commit(repo := tmp_path / "repo", "Start", {**files, "staged": "1\n", "edited": "1\n"})
    write_tree(repo, {"staged": "2\n", "edited": "2\n", "new/b.py": "mine\n", "log/x": ""})
    git(repo, "add", "staged")
    write_tree(repo, {".git/hooks/pre-commit": "#!/bin/sh\nexit 1\n"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    before = untouched(repo)
    assert sorted(Brancher(repo, "", repo / "log").uncommitted) == ["edited", "new/", "staged"]
    assert [apply(repo, change), apply(repo, change)] == [BRANCH, BRANCH]
    assert untouched(repo) == before
    assert git(repo, "rev-parse", f"{BRANCH}~") == head
    listed = git(repo, "-c", "core.quotePath=false", "diff", "--no-renames", "--name-status", "main", BRANCH)
    assert listed == "M\ta.py\nD\tgone é.py\nA\tnew/b.py"
    assert apply(repo, patch(tmp_path / "other", files, {**files, "c": "1\n"})) == f"{BRANCH}-2"


def test_a_folder_of_a_linked_worktree_with_windows_line_endings(tmp_path):
    change = patch(tmp_path / "base", {"a.py": "1\r\n2\r\n"}, {"a.py": "1\r\n3\r\n"})
    commit(repo := tmp_path / "repo", "Start", {"sub/a.py": "1\n2\n"})
    git(repo, "config", "core.autocrlf", "true")
    git(repo, "worktree", "add", "-q", "--detach", tmp_path / "linked")
    assert apply(tmp_path / "linked/sub", change, "mine") == "mine"
    assert git(repo, "show", "mine:sub/a.py") == "1\n3"


def test_what_cannot_be_committed_is_refused_and_leaves_no_branch(tmp_path):
    change = patch(tmp_path / "base", {"a.py": "uncommitted\n"}, {"a.py": "2\n"})
    commit(repo := tmp_path / "repo", "Start", {"a.py": "1\n"})
    for name, said in (
        ("", "commit them"),
        ("main", "exists"),
        ("main/x", "exists"),
        ("-a..b", "cannot name"),
    ):
        with pytest.raises(InputError, match=said):
            apply(repo, change, name)
    assert git(repo, "branch") == "* main"
    subprocess.run(["git", "init", "-q", tmp_path / "empty"], check=True)
    with pytest.raises(InputError, match="Commit it first"):
        apply(tmp_path / "empty", change)
