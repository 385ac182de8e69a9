"""The one way in which tests run, for the gate, the repair rounds and the judge: on a fresh Base."""

import asyncio
import contextlib
import json
import logging
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from importlib import resources
from typing import TypeVar

from execcritic import telemetry
from execcritic.settings import Settings
from execcritic_harness import patches
from execcritic_harness.checkout import Checkout, PatchError, Supplied
from execcritic_harness.environments.builder import Environments
from execcritic_harness.protection import Protection
from execcritic_harness.runners.commands import split_command
from execcritic_harness.runners.report import Report
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Environment, Job, Sandbox, SandboxError

ATTEMPTS = 3

T = TypeVar("T")
log = logging.getLogger(__name__)

_REPORTERS = {
    file.name: file.read_bytes()
    for file in resources.files("execcritic_harness.runners").joinpath("inside").iterdir()
    if file.name.endswith(".py")
}


@dataclass(frozen=True)
class Execution:
    report: Report
    limit: str = ""
    output: str = ""
    conflict: bool = False
    """The patch does not apply beside the tests, so nothing ran."""

    @property
    def finished(self) -> bool:
        return self.report.complete and not self.limit


async def retried(attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries again after a lost sandbox. The last error goes on, and masks the episode."""
    for number in range(1, ATTEMPTS):
        try:
            return await attempt()
        except SandboxError as error:
            log.warning("trying again: %s", error)
            await asyncio.sleep(number)
    return await attempt()


class Executor:
    def __init__(self, sandbox: Sandbox, settings: Settings) -> None:
        self.environments = Environments(sandbox, settings)
        self._sandbox = sandbox
        self._slots = asyncio.Semaphore(settings.sandbox.parallel)

    def open(self, environment: Environment) -> Checkout:
        return Checkout(environment, self._sandbox.workspace(environment.image))

    @contextlib.asynccontextmanager
    async def fresh(self, environment: Environment) -> AsyncIterator[Checkout]:
        checkout = self.open(environment)
        try:
            yield checkout
        finally:
            await checkout.workspace.close()

    async def normalise(self, environment: Environment, patch: bytes) -> Supplied:
        """Raises PatchError if it does not apply."""
        async with self.fresh(environment) as checkout:
            return await checkout.apply_supplied(patch)

    async def source_of(self, environment: Environment, patch: bytes) -> tuple[Supplied, list[str]]:
        """A supplied patch without its protected edits, and their paths. Raises PatchError likewise."""
        async with self.fresh(environment) as checkout:
            whole = await checkout.apply_supplied(patch)
            dropped = await Protection(environment).protected_edits(checkout, whole.patch)
        return Supplied(patches.without(whole.patch, dropped), whole.fuzzed), dropped

    async def execute(
        self, environment: Environment, source: bytes, tests: bytes, command: str, seconds: float
    ) -> Execution:
        async with self._slots:
            with telemetry.span("run tests", {"execcritic.runner": environment.recipe.runner}):
                return await retried(lambda: self._execute(environment, source, tests, command, seconds))

    async def _execute(
        self, environment: Environment, source: bytes, tests: bytes, command: str, seconds: float
    ) -> Execution:
        test_paths = patches.paths(tests)
        async with self.fresh(environment) as checkout:
            try:
                await checkout.apply([tests, patches.without(source, test_paths)])
            except PatchError:
                return Execution(Report(b""), conflict=True)
            job = _job(environment.recipe.runner, test_paths, command, seconds)
            outcome = await checkout.workspace.run(job)
        report = await asyncio.to_thread(Report, outcome.files.get("report", b""))
        return Execution(report, outcome.limit, outcome.output)


def _job(runner: str, test_paths: list[str], command: str, seconds: float) -> Job:
    plan = {"runner": runner, "test_files": [f"{REPO}/{p}" for p in test_paths if p.endswith(".py")]}
    env = {"PYTHONPATH": EXCHANGE, "PYTHONHASHSEED": "0", "DJANGO_TEST_PROCESSES": "1"}
    if runner == "pytest":
        env["PYTEST_PLUGINS"] = "execcritic_pytest"
    words = [
        f"PYTHONPATH={EXCHANGE}:{word.partition('=')[2]}" if word.startswith("PYTHONPATH=") else word
        for word in split_command(command)
    ]
    files = {**_REPORTERS, "plan.json": json.dumps(plan).encode()}
    return Job(f"exec env -- {shlex.join(words)}", seconds, env, files, fetch=("report",))
