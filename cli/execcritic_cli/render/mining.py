"""Renders the progress and the summary of `tasks mine`."""

import itertools
from collections import Counter

from execcritic_cli.render.terminal import note, say
from execcritic_harness.offline.mining.batch import Mined, Progress
from execcritic_harness.offline.mining.history import Commit, Dropped
from execcritic_harness.offline.mining.miner import SHORT_SHA, Row


def progress_printer(total: int) -> Progress:
    done = itertools.count(1)

    def show(commit: Commit, outcome: Row | Dropped) -> None:
        told, style = (
            (f"dropped, {outcome.reason}", "dim")
            if isinstance(outcome, Dropped)
            else (_kept(outcome), "green")
        )
        say(f"[{next(done)}/{total}] {commit.sha[:SHORT_SHA]} {commit.subject[:60]}: {told}", style)

    return show


def summarise(mined: Mined) -> int:
    """Prints what was kept and dropped, and returns the number of tasks."""
    outcomes = mined.outcomes.values()
    rows = [one for one in outcomes if not isinstance(one, Dropped)]
    say(f"\nKept {len(rows)} of {len(outcomes)} commits: {mined.tasks_file}", "bold")
    reasons = Counter(one.reason for one in outcomes if isinstance(one, Dropped))
    for reason, count in reasons.most_common():
        say(f"Dropped {count}: {reason}")
    if reasons:
        say(f"Details: {mined.dropped_file}")
    if own := sum(row["issue_source"] == "commit_message" for row in rows):
        note(
            f"For {own} tasks the issue is the commit message, which can give the fix away. See --issues.",
            "yellow",
        )
    return len(rows)


def _kept(row: Row) -> str:
    wrong = sum(not candidate["resolved"] for candidate in row["patch_candidates"])
    issue = ", ".join(row.get("issues", ["the commit message"]))
    tests = f"{len(row['FAIL_TO_PASS'])} FAIL_TO_PASS, {len(row['PASS_TO_PASS'])} PASS_TO_PASS"
    return f"kept, {tests}, {wrong} wrong candidates, issue from {issue}"
