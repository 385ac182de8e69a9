import asyncio
import contextlib
import json

from execcritic.client.snapshots import snapshot
from execcritic.protocol.rules import Rules
from execcritic.protocol.state import Seat, State
from execcritic.settings import load_settings
from execcritic.v1.episodes_pb2 import ENDING_FROZEN, VERDICT_PASS, EpisodeSpec
from execcritic.v1.tasks_pb2 import Recipe, Task
from execcritic.v1.turns_pb2 import SubmitTest
from execcritic_harness.environments import snapshots
from execcritic_harness.execution import classifier
from execcritic_harness.execution.executor import Executor
from execcritic_harness.execution.protection import Protection
from execcritic_harness.judge.hidden import HiddenTests
from execcritic_harness.judge.oracle import Oracle
from execcritic_harness.referee.feedback import feedback
from execcritic_harness.referee.gate import Gate
from execcritic_harness.referee.guard import Guard
from execcritic_harness.referee.rounds import check_supplied
from execcritic_harness.sandbox.interface import Job
from execcritic_harness.sandbox.locate import open_sandbox
from support import contract, diff


class Bench:
    """The harness's parts on a real sandbox, without Kafka, for tests that are not async."""

    def __init__(self, wait, sandbox, settings):
        self.wait = wait
        self.sandbox = sandbox
        self.settings = settings
        self.executor = Executor(sandbox, settings)

    def build(self, folder=None, **fields):
        if folder:
            fields["snapshot_sha256"] = sha256 = snapshot(folder, self.settings.home)
            snapshots.put_base(self.settings, sha256, self.settings.home / "bases" / f"{sha256}.tar.gz")
        return self.wait(self.executor.environments.get(Recipe(**fields)))

    def run(self, checkout, script, seconds=60):
        return self.wait(checkout.workspace.run(Job(script, seconds)))

    def patch(self, environment, text):
        return self.wait(self.executor.normalise(environment, text.encode())).patch

    def gate(self, environment, files, command, *nodes, **rules):
        """`files` are new files by path, or a patch."""
        text = files if isinstance(files, str) else "".join(diff(path, text) for path, text in files.items())
        patch = self.patch(environment, text)
        submission = SubmitTest(command=command, contract=json.dumps(contract(*nodes)))
        return self.wait(
            Gate(self.executor, environment, Rules(**rules).message()).submitted(patch, submission)
        )

    def check(self, environment, frozen, patch):
        """Whether a frozen bundle passes on a supplied patch, and the feedback."""
        source, _ = self.wait(self.executor.source_of(environment, patch.encode(errors="surrogateescape")))
        bundle = frozen.bundle
        run = self.wait(self.executor.execute(environment, source.patch, bundle.patch, bundle.command, 120))
        told = feedback(run, frozen, Protection(environment).is_test, 6000)
        return classifier.verdict(run, frozen) == VERDICT_PASS, told

    def round(self, environment, patch, *frozen, issue=""):
        """What the harness records of a supplied patch."""
        seats = {
            f"test-{n}": Seat(f"test-{n}", gates=(one,), ending=ENDING_FROZEN) for n, one in enumerate(frozen)
        }
        spec = EpisodeSpec(rules=Rules().message(), supplied_patch=patch.encode(errors="surrogateescape"))
        state = State(spec=spec, task=Task(issue=issue), seats={**seats, "repair": Seat("repair")})
        guard = Guard(self.executor, environment, spec.rules)
        return self.wait(check_supplied(self.executor, environment, state, guard))

    def resolves(self, environment, answers, patch):
        return self.grade(environment, answers, patch).resolved

    def grade(self, environment, answers, patch):
        """What `grade --patches` says."""
        source, _ = self.wait(self.executor.source_of(environment, patch.encode(errors="surrogateescape")))
        return self.wait(self.hidden(environment, answers).grade(source.patch))

    def oracle(self, environment, answers, seed=0):
        return self.wait(
            Oracle(self.executor, environment, self.hidden(environment, answers), 120).choose(seed)
        )

    def hidden(self, environment, answers):
        return HiddenTests(self.executor, environment, answers, 120)


@contextlib.contextmanager
def open_bench(home, **flags):
    settings = load_settings(flags={"home": home, **flags})
    with asyncio.Runner() as runner:
        resources = contextlib.AsyncExitStack()
        try:
            yield Bench(
                runner.run, runner.run(resources.enter_async_context(open_sandbox(settings))), settings
            )
        finally:
            runner.run(resources.aclose())
