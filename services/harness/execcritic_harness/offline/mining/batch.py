"""Mines many commits side by side, and writes what became of each."""

import asyncio
import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from execcritic.errors import InputError, OperationalError, require_space
from execcritic.files import write_lines, write_whole
from execcritic.private import make_own_folders, make_private
from execcritic.settings import Settings
from execcritic.text import printable
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.execution.executor import Executor
from execcritic_harness.offline.mining.history import Commit, Dropped, History
from execcritic_harness.offline.mining.miner import Miner, MiningPlan, Row
from execcritic_harness.runners.registry import Runners
from execcritic_harness.sandbox.locate import open_sandbox

Outcomes = dict[str, Row | Dropped]
Progress = Callable[[Commit, Row | Dropped], None]


@dataclass(frozen=True)
class Mined:
    tasks_file: Path
    dropped_file: Path
    outcomes: Outcomes
    """By commit."""


def mine_all(
    history: History,
    commits: Sequence[Commit],
    plan: MiningPlan,
    out: Path,
    git_url: str,
    settings: Settings,
    progress: Progress,
) -> Mined:
    """Writes a task for each commit that makes one, and a reason for each other."""
    try:
        Runners(settings.runners).check(
            Recipe(
                runner=plan.environment.get("runner", ""),
                test_command=plan.environment.get("test_command", ""),
            )
        )
    except BuildError as error:
        raise InputError(str(error)) from None
    named = out.suffix.lower() == ".jsonl"
    folder, tasks = (out.with_suffix(".mined"), out) if named else (out, out / "tasks.jsonl")
    if folder.is_file() or (tasks.exists() and not (folder / "commits").is_dir()):
        raise InputError(f"{out} holds something that `tasks mine` did not write. Choose another --out.")
    require_space(folder)
    make_own_folders(settings)
    if not folder.exists():
        make_private(folder)
    make_private(folder / "commits")
    try:
        with FileLock(folder / ".lock", blocking=False):
            outcomes = asyncio.run(_mine(history, commits, plan, folder / "commits", settings, progress))
            rows = [row for commit in commits if isinstance(row := outcomes[commit.sha], dict)]
            for row in rows if git_url else ():
                row["environment"]["git"] = git_url
            write_lines(tasks, rows)
            _write_dropped(folder / "dropped.csv", commits, outcomes)
    except Timeout:
        raise InputError(f"another command is writing {out}. Wait for it, or choose another --out.") from None
    except BaseException as error:
        error.add_note("Finished commits are kept. Run the same command again to resume.")
        raise
    return Mined(tasks, folder / "dropped.csv", outcomes)


async def _mine(
    history: History,
    commits: Sequence[Commit],
    plan: MiningPlan,
    notes: Path,
    settings: Settings,
    progress: Progress,
) -> Outcomes:
    outcomes: Outcomes = {}
    waiting = iter(commits)

    async def work(miner: Miner) -> None:
        for commit in waiting:
            try:
                outcomes[commit.sha] = await miner.mine(commit)
            except Dropped as dropped:
                outcomes[commit.sha] = dropped
            progress(commit, outcomes[commit.sha])

    async with open_sandbox(settings) as sandbox:
        miner = Miner(history, plan, Executor(sandbox, settings), settings, notes)
        try:
            async with asyncio.timeout(settings.budget.seconds), asyncio.TaskGroup() as group:
                for _ in range(settings.sandbox.parallel):
                    group.create_task(work(miner))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        except TimeoutError:
            raise OperationalError(f"budget.seconds ran out after {len(outcomes)} commits.") from None
    return outcomes


def _write_dropped(path: Path, commits: Sequence[Commit], outcomes: Outcomes) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["commit", "subject", "reason", "detail"])
    for commit in commits:
        if isinstance(dropped := outcomes[commit.sha], Dropped):
            writer.writerow([commit.sha, _cell(commit.subject), dropped.reason, _cell(dropped.detail)])
    write_whole(path, text.getvalue().encode())


def _cell(text: str) -> str:
    """Escapes a text so that no spreadsheet takes it for a formula."""
    return "'" * text.startswith(("=", "+", "-", "@", "\t")) + printable(text)
