"""`execcritic fix`: one issue in a local repository."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from execcritic.errors import InputError, OperationalError
from execcritic.inputs.tasks import MAX_ISSUE_CHARS, EnvironmentRow, TaskRow
from execcritic.protocol.names import ending_name
from execcritic.protocol.results import masked
from execcritic.settings import Settings
from execcritic.v1.episodes_pb2 import ENDING_PASSED
from execcritic_cli import options as o
from execcritic_cli import plans
from execcritic_cli.outputs import write_patches
from execcritic_cli.terminal import say


def fix(
    context: typer.Context,
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A local repository. It is only read.")],
    issue: Annotated[Path, typer.Option(metavar="FILE", help="The issue, as text. - reads standard input.")],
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
) -> None:
    """Fix one issue in a local repository: a patch, its regression test and the evidence."""
    settings, root = o.settings_of(context), repo.resolve()
    settings = settings.model_copy(update={"preset": settings.preset or "guarded"})
    if not root.is_dir():
        raise InputError(f"{repo} is not a folder. Give the root of a local repository.")
    environment = EnvironmentRow(
        path=str(root), install=install, runner=runner, test_command=test_command, python=python
    )
    fix_one(
        TaskRow(instance_id=root.name or "repo", problem_statement=_issue(issue), environment=environment),
        out,
        settings,
    )


def _issue(path: Path) -> str:
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(MAX_ISSUE_CHARS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. --issue takes a file's path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip() or len(text) > MAX_ISSUE_CHARS or "\0" in text:
        raise InputError(
            f"{path} must describe the issue in UTF-8 text, in at most {MAX_ISSUE_CHARS:,} characters."
        )
    return text.strip()


def fix_one(row: TaskRow, out: Path, settings: Settings) -> None:
    from execcritic_cli.runs import run_jobs

    (state,) = run_jobs(plans.plan_run([row], settings), out, settings).values()
    if reason := masked(state):
        raise OperationalError(f"{reason}\nRun the same command again to retry.")
    assert state.ended
    verified = state.ended.ending == ENDING_PASSED
    if verified:
        say("\nVerified: the frozen test fails on the unfixed code and passes with the patch.", "bold green")
    else:
        why = "the frozen test does not pass" if state.frozen else "no test was frozen"
        say(f"\nNot verified: {why} ({ending_name(state.ended.ending)}).", "bold red")
    for path in write_patches(out, state):
        say(f"{path.stem.capitalize() + ':':<9} {path}")
    say(f"Evidence: execcritic show {out}")
    raise typer.Exit(0 if verified else 1)
