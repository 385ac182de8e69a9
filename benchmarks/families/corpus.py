"""Real tasks, tests and candidates from the corpus beside the checkout."""

import json
import sys
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from execcritic.git import patches
from execcritic.inputs.tasks import read_tasks
from execcritic.protocol.rules import Rules
from execcritic.v1.episodes_pb2 import Bundle
from execcritic.v1.tasks_pb2 import Candidate
from execcritic_harness.environments.environment import Environment
from execcritic_harness.referee.gate import Gate
from support import read_rows
from support.harness import Driver

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
# Two for each runner, among those with eight candidates.
TASKS = (
    *("pallets__flask-4992", "pytest-dev__pytest-8365"),
    *("django__django-15789", "django__django-16595"),
    *("sympy__sympy-21847", "sympy__sympy-24066"),
)
GROUP = 8
RULES = Rules().message()


@dataclass(frozen=True)
class Group:
    name: str
    environment: Environment
    gold: bytes
    candidates: list[Candidate]
    bundles: list[Bundle]
    """Those that fail on Base and pass on Gold come first."""


def require_corpus() -> None:
    if not CORPUS.is_dir():
        sys.exit(f"This benchmark needs the corpus in {CORPUS}.")


def load(driver: Driver, name: str) -> Group:
    """The task's generated tests, and variants of those that go from Base to Gold, or else of its oracle."""
    require_corpus()
    (task,) = read_tasks(CORPUS / "tasks.jsonl", frozenset([name]))
    environment = driver.wait(driver.executor.environments.get(task.task().recipe))
    hidden, gate = driver.hidden(environment, task.answers()), Gate(driver.executor, environment, RULES)
    good: list[Bundle] = []
    bad: list[Bundle] = []
    for row in _rows("generated_tests", name):
        gated = driver.wait(gate.supplied(Bundle(patch=row["model_patch"].encode(), command=row["command"])))
        if gated.bundle_sha256:
            (good if row["local_fail_to_pass"] else bad).append(gated.bundle)
    good = good or [driver.oracle(environment, task.answers())]
    kept = [*islice(cycle(good), GROUP - len(bad)), *bad]
    bundles = [_variant(driver, environment, bundle, number) for number, bundle in enumerate(kept)]
    candidates = [
        Candidate(patch=row["model_patch"].encode(), right=bool(row["local_resolved"]))
        for row in _rows("candidates", name)
    ]
    return Group(name, environment, driver.wait(hidden.gold()), candidates, bundles)


def _rows(file: str, name: str) -> list[dict]:
    return [row for row in read_rows(CORPUS / f"{file}.jsonl") if row["instance_id"] == name]


def _variant(driver: Driver, environment: Environment, bundle: Bundle, number: int) -> Bundle:
    """With a comment of its own and, for a generated test, a file name of its own."""
    text = json.dumps([bundle.patch.decode(), bundle.command, *bundle.test_nodes])
    patch, command, *nodes = json.loads(text.replace("test_coverup_", f"test_variant{number}_"))
    path = next(path for path in patches.paths(patch.encode()) if path.endswith(".py"))
    checkout = driver.executor.open(environment)
    driver.wait(checkout.apply([patch.encode()]))
    driver.run(checkout, f"printf '\\n# Variant {number}.\\n' >> {path}")
    driver.wait(checkout.record())
    made = Bundle(patch=driver.wait(checkout.patch()), command=command, test_nodes=nodes)
    driver.wait(checkout.workspace.close())
    return made
