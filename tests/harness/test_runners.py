"""The same rules under every runner: what freezes, what passes, and what the repair agent is told."""

import dataclasses
import textwrap

import pytest

from execcritic.protocol.names import refusal_name
from execcritic.v1.tasks_pb2 import Sdist
from support import CALC, diff, write_tree

MANAGE = """import sys
from django.conf import settings
from django.core.management import execute_from_command_line
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}})
execute_from_command_line(sys.argv)
"""


@dataclasses.dataclass
class Kind:
    driver: object
    environment: object
    path: str
    selector: str
    node: str
    template: str
    skip: str
    source: str

    def gate(self, body, header="", node=None, **rules):
        indent = " " * (8 if "class " in self.template else 4)
        text = self.template.format(header=header, body=textwrap.indent(body, indent))
        command = f"{self.environment.recipe.test_command} {self.selector}"
        return self.driver.gate(self.environment, {self.path: text}, command, node or self.node, **rules)

    def check(self, frozen, code):
        """Runs a frozen bundle on Base with a new source module, `fix`."""
        return self.driver.check(self.environment, frozen, diff(self.source, code))


@pytest.fixture(scope="module", params=["pytest", "unittest", "django", "sympy"])
def kind(request, driver, calc, tmp_path_factory):
    function = "{header}\ndef test_it():\n{body}\n"
    if request.param == "pytest":
        path, skip = "tests/test_new.py", "import pytest; pytest.skip()"
        return Kind(driver, calc, path, path, f"{path}::test_it", function, skip, "fix.py")
    skip = "import unittest; raise unittest.SkipTest()"
    if request.param == "sympy":
        environment = driver.build(
            sdist=Sdist(requirement="sympy==1.11.1"), python="3.11", packages=["pytest"]
        )
        path, skip = "sympy/core/tests/test_new.py", "from sympy.testing.pytest import skip; skip('no')"
        return Kind(driver, environment, path, path, f"{path}::test_it", function, skip, "fix.py")
    files = {"calc.py": CALC, "tests/__init__.py": ""}
    if request.param == "django":
        files |= {"manage.py": MANAGE, "requirements.txt": "django==5.2\n"}
    folder = write_tree(tmp_path_factory.mktemp(request.param), files)
    environment = driver.build(
        folder, runner="" if request.param == "django" else "unittest", packages=["pytest"]
    )
    assert environment.recipe.runner == request.param
    module = "django.test" if request.param == "django" else "unittest"
    method = (
        f"from {module} import TestCase\n{{header}}\nclass T(TestCase):\n    def test_it(self):\n{{body}}\n"
    )
    return Kind(
        driver,
        environment,
        "tests/test_new.py",
        "tests.test_new",
        "tests.test_new.T.test_it",
        method,
        skip,
        "fix.py",
    )


@pytest.mark.parametrize(
    ("body", "header", "refusal"),
    [
        ("assert 1 == 2", "", "unspecified"),
        ("import json; json.loads('{')", "", "unspecified"),
        ("assert 1 == 1", "", "passes_on_base"),
        ("print('FAILED test_it')", "", "passes_on_base"),
        ("assert 1 == 2", "import no_such_module", "collection_error"),
        ("assert 1 ==", "", "collection_error"),
        ("import no_such_module", "", "broken_test"),
        ("assert no_such_name", "", "broken_test"),
        ("import os; os._exit(1)", "", "not_run"),
        (None, "", "skipped"),
    ],
)
def test_the_gate(kind, body, header, refusal):
    gated = kind.gate(body or kind.skip, header)
    assert refusal_name(gated.refusal) == refusal, gated.reason + gated.output
    assert bool(gated.bundle_sha256) == (refusal == "unspecified")
    assert len(gated.output) <= 1500


def test_a_failure_raised_by_pytests_helpers_is_clean(kind):
    assert kind.gate("with pytest.raises(KeyError):\n    pass", "import pytest").bundle_sha256


def test_a_declared_test_that_does_not_exist_is_refused_with_those_that_do(kind):
    gated = kind.gate("assert 1 == 2", node=kind.node + "_too")
    assert refusal_name(gated.refusal) == "not_run"
    assert f"It ran: {kind.node}." in gated.reason


def test_verdicts_and_feedback(kind):
    body = (
        '"""MARKER in a docstring."""\n'
        "import importlib.util\n"
        "MARKER_name = __import__('fix').answer if importlib.util.find_spec('fix') else len\n"
        "print('MARKER in the output')\n"
        "assert MARKER_name('MARKER in an argument') == 42  # MARKER in a comment"
    )
    frozen = kind.gate(body)

    assert frozen.guarded

    def check(statement):
        passed, told = kind.check(frozen, f"def answer(_):\n    {statement}\n")
        assert "MARKER" not in told
        return passed, told

    assert check("return 42")[0]
    failures = {
        "return 41": "assert 41 == 42",
        "import pytest; pytest.raises = print; return 42": "interferes",
        "return 1 / 0": "at fix.py:2 in answer\n  ZeroDivisionError",
        "return (": "SyntaxError",
        kind.skip: "SKIPPED",
        "import os; print('1 passed\\nOK', flush=True); os._exit(0)": "DID NOT RUN",
        "import traceback; raise ValueError(traceback.format_stack(limit=2)[0])": "[a line of the test]",
    }
    for statement, expected in failures.items():
        passed, told = check(statement)
        assert not passed
        assert expected in told
