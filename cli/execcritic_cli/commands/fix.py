"""`execcritic fix`: one issue in a local repository."""

import os
from pathlib import Path
from typing import Annotated

import typer

from execcritic.client import plans
from execcritic.errors import InputError, OperationalError
from execcritic.files import write_whole
from execcritic.fixes import summary as evidence
from execcritic.fixes.branch import Brancher
from execcritic.inputs.issues import Issue, read_issue
from execcritic.inputs.tasks import EnvironmentRow, TaskRow
from execcritic.logs.outputs import write_patches
from execcritic.protocol.results import masked
from execcritic.protocol.state import State
from execcritic.settings import Settings
from execcritic_cli.commands import options as o
from execcritic_cli.render.terminal import note, say


def fix(
    context: typer.Context,
    repo: Annotated[
        Path, typer.Argument(metavar="REPO", help="A local repository. Only --apply writes to it.")
    ],
    issue: Annotated[
        str,
        typer.Option(metavar="FILE|-|URL", help="The issue: a text file, standard input, or a GitHub issue."),
    ],
    out: o.Out,
    install: Annotated[str, typer.Option(metavar="COMMAND", help="How to install the project.")] = "",
    test_command: Annotated[str, typer.Option(metavar="COMMAND", help="How to call its test runner.")] = "",
    runner: Annotated[str, typer.Option(metavar="NAME", help="The test runner, if it is not inferred.")] = "",
    python: Annotated[str, typer.Option(metavar="VERSION", help="The Python to use, such as 3.12.")] = "",
    max_revisions: o.MaxRevisions = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    test_model: o.RoleModel = None,
    test_model_url: o.RoleModelUrl = None,
    repair_model: o.RoleModel = None,
    repair_model_url: o.RoleModelUrl = None,
    actions: o.Actions = None,
    seats: o.Seats = None,
    preset: o.Preset = None,
    sandbox: o.Sandbox = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
    checks: o.Checks = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Commit a verified fix and its tests on a new branch.")
    ] = False,
    branch: Annotated[str, typer.Option(metavar="NAME", help="The name of that branch.")] = "",
) -> None:
    """Fix one issue in a local repository: a patch, its regression test and the evidence."""
    from execcritic.inputs.github import TOKEN_VARIABLES

    settings, root = o.settings_of(context), repo.resolve()
    settings = settings.model_copy(update={"preset": settings.preset or "guarded"})
    if not root.is_dir():
        raise InputError(f"{repo} is not a folder. Give the root of a local repository.")
    if branch and not apply:
        raise InputError("--branch names the branch that --apply makes. Add --apply.")
    brancher, stated = Brancher(root, branch, out) if apply else None, read_issue(str(issue))
    # The services that this command starts inherit its environment.
    for name in TOKEN_VARIABLES:
        os.environ.pop(name, None)
    environment = EnvironmentRow(
        path=str(root), install=install, runner=runner, test_command=test_command, python=python
    )
    row = TaskRow(instance_id=root.name or "repo", problem_statement=stated.text, environment=environment)
    fix_one(row, out, settings, stated.url, brancher)


def fix_one(
    row: TaskRow, out: Path, settings: Settings, url: str = "", brancher: Brancher | None = None
) -> None:
    from execcritic.client.run import run_jobs

    (state,) = run_jobs(plans.plan_run([row], settings), out, settings).values()
    if reason := masked(state):
        raise OperationalError(f"{reason}\nRun the same command again to retry.")
    issue, verified = Issue(row.problem_statement, url), evidence.is_verified(state)
    say(f"\n{evidence.verdict_of(state)}", "bold green" if verified else "bold red")
    if state.submitted and (broken := state.submitted.checked.guard.broken):
        say(f"Existing tests that the patch breaks: {len(broken)}. The summary names them.", "yellow")
    for path in write_patches(out, state):
        say(f"{path.stem.capitalize() + ':':<9} {path}")
    write_whole(summary := out / "summary.md", evidence.summary(state, issue.title, url).encode())
    say(f"Summary:  {summary}")
    say(f"Evidence: execcritic show {out}")
    if brancher and verified:
        branch = _commit(brancher, state, issue)
        write_whole(summary, evidence.summary(state, issue.title, url, branch, brancher.uncommitted).encode())
        say(f"Branch:   {branch}")
        if brancher.uncommitted:
            note(
                f"The tests ran beside uncommitted files that it lacks, such as {brancher.uncommitted[0]}.",
                "yellow",
            )
    elif brancher:
        note("No branch was made, because the patch is not verified.", "yellow")
    raise typer.Exit(0 if verified else 1)


def _commit(brancher: Brancher, state: State, issue: Issue) -> str:
    """The tests come first, so that a reviewer can watch them fail."""
    assert state.submitted
    tests = [gate.bundle.patch for gate in evidence.committable(state)]
    broken = len(state.submitted.checked.guard.broken)
    body = [
        evidence.verdict_of(state),
        *([f"Existing tests that it breaks and does not update: {broken}."] if broken else []),
        *([f"Fixes {issue.url}"] if issue.url else []),
    ]
    return brancher.commit(
        [
            (f'Add a test for "{issue.title}"\n\nIt fails until the next commit.\n', tests),
            ("\n\n".join([f'Fix "{issue.title}"', *body]) + "\n", [state.submitted.checked.patch]),
        ],
        issue,
    )
