"""`execcritic tasks mine`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from execcritic.errors import InputError
from execcritic.inputs.tasks import EnvironmentRow
from execcritic.inputs.tracker import read_tracker
from execcritic.protocol.names import readable
from execcritic_cli.commands import options as o


def _environment(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Environment", show_default=False)


def mine(
    context: typer.Context,
    repo: Annotated[Path, typer.Argument(metavar="REPO", help="A local git repository. It is only read.")],
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where tasks.jsonl goes. Give it again to resume.")
    ] = Path("mined"),
    commits: Annotated[
        list[str] | None,
        typer.Option(metavar="RANGE", help="As for git log: v1..main, or SHA^! for one commit."),
    ] = None,
    last: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="Look at the newest N commits.")
    ] = 200,
    issues: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An export of GitHub's, GitLab's or Jira's issues."),
    ] = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG", help="An earlier run, whose patches become candidates."),
    ] = None,
    parts: Annotated[
        int, typer.Option(metavar="N", min=0, max=1000, help="Parts of each Gold to try as wrong candidates.")
    ] = 6,
    runs: Annotated[
        int, typer.Option(metavar="N", min=2, max=100, help="Runs on each of Base and Gold.")
    ] = 3,
    max_lines: Annotated[
        int, typer.Option(metavar="N", min=1, help="Drop a commit that changes more.")
    ] = 2000,
    git_url: Annotated[
        str, _environment("Where the tasks fetch Base. The default is REPO's path.", "URL")
    ] = "",
    install: Annotated[str, _environment("How to install the project.", "COMMAND")] = "",
    test_command: Annotated[str, _environment("How to call its test runner.", "COMMAND")] = "",
    runner: Annotated[str, _environment("The test runner, if it is not inferred.", "NAME")] = "",
    python: Annotated[str, _environment("The Python to use, such as 3.12.", "VERSION")] = "",
    test_path: Annotated[list[str] | None, _environment("Files that count as tests.", "GLOB")] = None,
    source_path: Annotated[list[str] | None, _environment("Files that count as source.", "GLOB")] = None,
    test_target: Annotated[
        list[str] | None, _environment("Run this in place of the changed test files.", "TARGET")
    ] = None,
    sandbox: o.Sandbox = None,
    config: o.Config = None,
) -> None:
    """Make tasks of the commits that change both source and tests, and keep those that running verifies."""
    from execcritic_cli.render.mining import progress_printer, summarise
    from execcritic_harness.offline.mining.batch import mine_all
    from execcritic_harness.offline.mining.history import History
    from execcritic_harness.offline.mining.miner import MiningPlan, earlier_attempts

    settings, history = o.settings_of(context), History(repo)
    try:
        environment = EnvironmentRow(
            git=git_url,
            install=install,
            test_command=test_command,
            runner=runner,
            python=python,
            test_paths=test_path or [],
            source_paths=source_path or [],
        )
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    plan = MiningPlan(
        name=readable(history.root.name.removesuffix(".git") or "repo"),
        environment=environment.model_dump(exclude_defaults=True, exclude={"git"}),
        test_targets=test_target or [],
        runs=runs,
        parts=parts,
        max_lines=max_lines,
        tickets=read_tracker(issues or ()),
        attempts=earlier_attempts(logs or ()),
    )
    chosen = history.commits(commits or ["HEAD"], last)
    mined = mine_all(history, chosen, plan, out, git_url, settings, progress_printer(len(chosen)))
    raise typer.Exit(0 if summarise(mined) else 1)
