import asyncio
import contextlib
import json

import pytest

from execcritic.protocol.rules import Rules
from execcritic.settings import load_settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic.v1.turns_pb2 import SubmitTest
from execcritic_cli.snapshots import snapshot
from execcritic_harness import store
from execcritic_harness.executor import Executor
from execcritic_harness.referee.gate import Gate
from execcritic_harness.sandbox.interface import Job
from execcritic_harness.sandbox.locate import open_sandbox
from support import contract, diff


class Bench:
    """The harness's parts on a real sandbox, without Kafka, for tests that are not async."""

    def __init__(self, wait, sandbox, settings):
        self.wait = wait
        self.settings = settings
        self.executor = Executor(sandbox, settings)

    def build(self, folder=None, **fields):
        if folder:
            fields["snapshot_sha256"] = sha256 = snapshot(folder, self.settings.home)
            store.put_base(self.settings, sha256, self.settings.home / "bases" / f"{sha256}.tar.gz")
        return self.wait(self.executor.environments.get(Recipe(**fields)))

    def run(self, checkout, script, seconds=60):
        return self.wait(checkout.workspace.run(Job(script, seconds)))

    def patch(self, environment, text):
        return self.wait(self.executor.normalise(environment, text.encode())).patch

    def gate(self, environment, files, command, *nodes, **rules):
        patch = self.patch(environment, "".join(diff(path, text) for path, text in files.items()))
        submission = SubmitTest(command=command, contract=json.dumps(contract(*nodes)))
        return self.wait(
            Gate(self.executor, environment, Rules(**rules).message()).submitted(patch, submission)
        )


@pytest.fixture(scope="package")
def bench(tmp_path_factory):
    limits = {"memory_mb": 1024, "processes": 64, "disk_mb": 64, "output_mb": 8}
    settings = load_settings(flags={"home": tmp_path_factory.mktemp("bench"), "sandbox": limits})
    with asyncio.Runner() as runner:
        resources = contextlib.AsyncExitStack()
        yield Bench(runner.run, runner.run(resources.enter_async_context(open_sandbox(settings))), settings)
        runner.run(resources.aclose())


@pytest.fixture(scope="package")
def calc(bench, project):
    return bench.build(project)


@pytest.fixture
def checkout(bench, calc):
    checkout = bench.executor.open(calc)
    yield checkout
    bench.wait(checkout.workspace.close())
