"""`tasks mine` on the history of this project."""

import subprocess
from pathlib import Path

import pytest

from support import SUBMIT, Script, bash, finish, read_rows, write

ROOT = Path(__file__).parents[3]
SUBJECTS = {
    "Drop NUL characters from a tracker's issues": True,
    "Add the learning benchmark and the training manual": True,
    "Add the learner: SFT and GRPO": False,
    "Pass bubblewrap's arguments in unnamed files": False,
}
PACKAGES = "pytest pydantic-settings platformdirs protobuf tree-sitter tree-sitter-rust"
FLAGS = [
    *("--install", f"uv pip install --no-deps -e . && uv pip install {PACKAGES}"),
    *("--test-command", "python -m pytest --noconftest", "--runs", 2, "--parts", 2),
    *("--test-target", "tests/habits/test_tracker.py", "--test-target", "tests/test_docs.py"),
]


def commit_of(subject):
    command = ["git", "log", "--format=%H", "--reverse", f"--grep=^{subject}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.split()
    return found[0] if found else pytest.skip("this copy lacks the project's history")


@pytest.mark.slow
def test_our_own_commits_become_tasks_that_run(cli, models, tmp_path):
    commits = {commit_of(subject): kept for subject, kept in SUBJECTS.items()}
    ranges = [word for sha in commits for word in ("--commits", f"{sha}^!")]
    print(
        finish(cli.start("tasks", "mine", ROOT, "--out", tmp_path / "mined", *ranges, *FLAGS), seconds=3600)
    )
    tasks = read_rows(tmp_path / "mined/tasks.jsonl")
    assert [task["fix_commit"] for task in tasks] == [sha for sha, kept in commits.items() if kept]
    assert [candidate["resolved"] for candidate in tasks[0]["patch_candidates"]] == [False, False]

    def repairer(request):
        """It submits a comment, hears that the hidden test fails, and then writes Gold."""
        (task,) = (t for t in tasks if t["problem_statement"][:30] in str(request["messages"]))
        steps = [bash("echo '# A try' >> execcritic/text.py"), SUBMIT, write("/tmp/gold", task["patch"])]
        return Script(repair=[*steps, bash("git apply /tmp/gold"), SUBMIT])(request)

    flags = ["--role", "repair", "--out", tmp_path / "log", *models.flags(repairer)]
    print(finish(cli.start("run", tmp_path / "mined", *flags), seconds=3600))
    rows = read_rows(tmp_path / "log/results.jsonl")
    assert [(row["verdicts"], row["round0_resolved"], row["resolved"]) for row in rows] == [
        (["FAIL", "PASS"], False, True)
    ] * len(tasks)
