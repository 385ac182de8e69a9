import json

from execcritic.protocol.rules import Rules
from execcritic.protocol.state import Seat, State
from execcritic.settings import load_settings
from execcritic.v1.episodes_pb2 import ENDING_FROZEN, EpisodeSpec
from execcritic.v1.tasks_pb2 import Task
from execcritic.v1.turns_pb2 import SubmitTest
from execcritic_harness.judge.hidden import HiddenTests
from execcritic_harness.judge.oracle import Oracle
from execcritic_harness.referee.gate import Gate
from execcritic_harness.referee.guard import RegressionGuard
from execcritic_harness.referee.rounds import check_supplied
from execcritic_harness.testing import driver
from support import contract, diff


class Driver(driver.Driver):
    """Adds the gate, the rounds and the judge."""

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

    def round(self, environment, patch, *frozen, issue=""):
        """What the harness records of a supplied patch."""
        seats = {
            f"test-{n}": Seat(f"test-{n}", gates=(one,), ending=ENDING_FROZEN) for n, one in enumerate(frozen)
        }
        spec = EpisodeSpec(rules=Rules().message(), supplied_patch=patch.encode(errors="surrogateescape"))
        state = State(spec=spec, task=Task(issue=issue), seats={**seats, "repair": Seat("repair")})
        guard = RegressionGuard(self.executor, environment, spec.rules)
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


def open_driver(home, **flags):
    return Driver.open(load_settings(flags={"home": home, **flags}))
