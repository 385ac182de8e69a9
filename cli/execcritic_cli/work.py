"""The commands that run episodes: `demo`, `fix`, `run` and `grade`."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from execcritic.errors import InputError, OperationalError
from execcritic.inputs.tasks import MAX_ISSUE_CHARS, EnvironmentRow, TaskRow, read_tasks
from execcritic.protocol.names import ending_name
from execcritic.protocol.results import masked
from execcritic.protocol.state import State
from execcritic.settings import Settings
from execcritic.v1.episodes_pb2 import ENDING_PASSED
from execcritic_cli import options as o
from execcritic_cli import plans
from execcritic_cli.outputs import write_patches
from execcritic_cli.progress import summarise
from execcritic_cli.terminal import say


def demo(
    context: typer.Context,
    out: Annotated[
        Path | None, typer.Option(metavar="LOG", help="The default is a new folder under execcritic-demo.")
    ] = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    actions: o.Actions = None,
    sandbox: o.Sandbox = None,
    config: o.Config = None,
) -> None:
    """Run one whole episode on a real package's bug. It needs no model and no key."""
    from execcritic_cli.demo import story
    from execcritic_cli.demo.server import ScriptedServer

    settings = o.settings_of(context)
    if model_url and not model:
        raise InputError("--model-url needs --model, which makes the demo live.")
    say(
        f"The bug: {story.TASK.problem_statement.partition(chr(10))[0]} ({story.TASK.environment.sdist})",
        "bold",
    )
    with contextlib.ExitStack() as stack:
        if not model:
            say("The model's turns are scripted. Every command, test and verdict really runs.")
            settings = story.scripted(settings, stack.enter_context(ScriptedServer(story.reply)).url)
        _one(story.TASK, out or story.new_folder(), settings)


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
    sandbox: o.Sandbox = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Fix one issue in a local repository: a patch, its regression test and the evidence."""
    settings, root = o.settings_of(context), repo.resolve()
    if not root.is_dir():
        raise InputError(f"{repo} is not a folder. Give the root of a local repository.")
    environment = EnvironmentRow(
        path=str(root), install=install, runner=runner, test_command=test_command, python=python
    )
    _one(
        TaskRow(instance_id=root.name or "repo", problem_statement=_issue(issue), environment=environment),
        out,
        settings,
    )


def run(
    context: typer.Context,
    tasks: o.Tasks,
    out: o.Out,
    ids: o.Ids = "",
    tests: Annotated[
        str | None,
        typer.Option(
            metavar="generate|oracle|none|FILE", help="Where tests come from. The default is generate."
        ),
    ] = None,
    patches: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Predictions to use as Round 0.")
    ] = None,
    candidates: o.Candidates = None,
    samples: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="Episodes for each task.")] = 1,
    role: Annotated[
        Literal["test", "repair"] | None, typer.Option(case_sensitive=False, help="Run only this agent.")
    ] = None,
    max_revisions: o.MaxRevisions = None,
    workers: o.Workers = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    test_model: o.RoleModel = None,
    test_model_url: o.RoleModelUrl = None,
    repair_model: o.RoleModel = None,
    repair_model_url: o.RoleModelUrl = None,
    actions: o.Actions = None,
    sandbox: o.Sandbox = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Run episodes on many tasks."""
    settings, rows = o.settings_of(context), read_tasks(tasks, o.id_set(ids))
    _many(plans.plan_run(rows, settings, tests, patches, candidates, samples, role), out, settings)


def grade(
    context: typer.Context,
    tasks: o.Tasks,
    out: o.Out,
    ids: o.Ids = "",
    patches: Annotated[
        str | None, typer.Option(metavar="FILE|gold", help="Predictions for the hidden tests.")
    ] = None,
    tests: Annotated[Path | None, typer.Option(metavar="FILE", help="Tests to run on Base and Gold.")] = None,
    candidates: o.Candidates = None,
    workers: o.Workers = None,
    sandbox: o.Sandbox = None,
    cluster: o.Cluster = None,
    config: o.Config = None,
) -> None:
    """Grade patches with the hidden tests, or tests with Gold and labelled candidates."""
    settings, rows = o.settings_of(context), read_tasks(tasks, o.id_set(ids))
    _many(plans.plan_grade(rows, settings, patches, tests, candidates), out, settings)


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


def _play(jobs: Sequence[plans.Job], out: Path, settings: Settings) -> dict[str, State]:
    from execcritic_cli.runs import run_jobs

    return run_jobs(jobs, out, settings)


def _one(row: TaskRow, out: Path, settings: Settings) -> None:
    (state,) = _play(plans.plan_run([row], settings), out, settings).values()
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


def _many(jobs: Sequence[plans.Job], out: Path, settings: Settings) -> None:
    states = _play(jobs, out, settings)
    summarise(states, settings.rewards)
    say(f"Results: {out / 'results.jsonl'}")
    if reasons := list(filter(None, map(masked, states.values()))):
        raise OperationalError(
            f"{len(reasons)} of {len(states)} episodes were masked, the first by {reasons[0]}\n"
            "The others are kept. Run the same command again to retry these."
        )
