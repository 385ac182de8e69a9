"""Runs a few of a project's own tests on Base, to see that its environment serves them."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from execcritic.text import clip
from execcritic_harness.environments.choice import Proof
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution.nearby import files_of
from execcritic_harness.execution.protection import Protection
from execcritic_harness.runners.commands import call

if TYPE_CHECKING:
    from execcritic_harness.execution.executor import Execution

FILES = 4
SECONDS = 120
ERROR_CHARS = 1000

_APART = re.compile(r"(^|/)(browser|bun|deno|e2e|integration|typescript)/")
"""Folders whose tests usually need another runtime, a server or a build of their own."""


async def prove(environment: Environment, execute: Callable[[str], Awaitable["Execution"]]) -> Proof:
    """Runs them together. One file that cannot load stops some runners, so then each runs alone."""
    runner, base = environment.runner, environment.image.repo
    files = sorted(files_of(base))
    tests = [path for path in filter(Protection(environment).is_test, files) if (base / path).stat().st_size]
    if not (any(map(runner.layout.is_code, tests)) or any(map(runner.layout.has_inline_tests, files))):
        return Proof()
    runnable = sorted(
        filter(lambda path: runner.of_files([path]), tests), key=lambda p: (base / p).stat().st_size
    )
    runnable = [path for path in runnable if not _APART.search(path)] or runnable
    # Small files are quick, and those that are far apart need different packages.
    small = sorted(runnable[: max(len(runnable) // 2, FILES)])
    chosen = small[:: max(len(small) // FILES, 1)][:FILES]
    if runner.by_file and not chosen:
        return Proof()
    command = call(environment.recipe, runner.of_files(chosen) if chosen else [])
    runs = [await execute(command)]
    if chosen[1:] and not (runs[0].report.ids or runs[0].limit or runner.compiles):
        runs = [await execute(call(environment.recipe, runner.of_files([path]))) for path in chosen]
    statuses = [run.report.status(name) for run in runs for name in run.report.ids]
    passed = sum(status in ("passed", "vacuous", "incomplete") for status in statuses)
    return Proof(command, passed, statuses.count("failed"), clip(_error(runs), ERROR_CHARS), runs[0].limit)


def _error(runs: Sequence["Execution"]) -> str:
    for run in runs:
        report = run.report
        tests = (record for name in report.ids for record in report.records(name))
        unready = [
            r for r in tests if r.failure and (r.status == "error" or "ImportError" in r.failure.kinds)
        ]
        for failure in filter(None, (record.failure for record in (*report.broken, *unready))):
            return failure.headline or "an error with no message"
        if not (report.complete or run.limit):
            return run.output.strip()[-ERROR_CHARS:] or "the runner stopped before its end"
    return ""
