"""Drives the harness's parts on a real sandbox, with no broker, from tests that are not async."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from execcritic.client.snapshots import snapshot
from execcritic.settings import Settings
from execcritic.v1.episodes_pb2 import VERDICT_PASS
from execcritic.v1.events_pb2 import BundleGated
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import snapshots
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution import classifier
from execcritic_harness.execution.checkout import Checkout
from execcritic_harness.execution.executor import Executor
from execcritic_harness.execution.protection import Protection
from execcritic_harness.referee.feedback import feedback
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.interface import Outcome, SandboxJob
from execcritic_harness.sandbox.locate import open_sandbox


class Driver:
    def __init__(self, loop: asyncio.Runner, sandbox: Sandbox[Any], settings: Settings) -> None:
        self.wait = loop.run
        self.sandbox = sandbox
        self.settings = settings
        self.executor = Executor(sandbox, settings)

    @classmethod
    @contextlib.contextmanager
    def open(cls, settings: Settings) -> Iterator[Self]:
        with asyncio.Runner() as loop:
            resources = contextlib.AsyncExitStack()
            try:
                yield cls(loop, loop.run(resources.enter_async_context(open_sandbox(settings))), settings)
            finally:
                loop.run(resources.aclose())

    def build(self, folder: Path | None = None, **fields: Any) -> Environment:
        """Builds the recipe with these fields, of a local folder if one is given."""
        if folder:
            fields["snapshot_sha256"] = sha256 = snapshot(folder, self.settings.home)
            snapshots.put_base(self.settings, sha256, self.settings.home / "bases" / f"{sha256}.tar.gz")
        return self.wait(self.executor.environments.get(Recipe(**fields)))

    def run(self, checkout: Checkout, script: str, seconds: float = 60) -> Outcome:
        return self.wait(checkout.workspace.run(SandboxJob(script, seconds)))

    def check(self, environment: Environment, frozen: BundleGated, patch: str) -> tuple[bool, str]:
        """Returns whether a frozen bundle passes on a supplied patch, and the feedback."""
        source, _ = self.wait(self.executor.source_of(environment, patch.encode(errors="surrogateescape")))
        bundle = frozen.bundle
        run = self.wait(self.executor.execute(environment, source.patch, bundle.patch, bundle.command, 120))
        told = feedback(run, frozen, Protection(environment).is_test, 6000)
        return classifier.verdict(run, frozen) == VERDICT_PASS, told
