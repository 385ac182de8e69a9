import pytest

from execcritic.protocol.bundles import parse_contract
from execcritic.protocol.names import refusal_name
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.runners.commands import check_command
from execcritic_harness.runners.registry import BUILT_IN
from support import COMMAND, NODE, TEST

FILE = "tests/test_new.py"
FIXTURE = "import pytest\n@pytest.fixture\ndef f():\n    1 / 0\ndef test_half(f):\n    assert 0\n"
SET_UP = """import unittest
class T(unittest.TestCase):
    def setUp(self):
        1 / 0
    def test_x(self):
        assert 0
"""
CASES = "import pytest\n@pytest.mark.parametrize('n', ['a b', ''])\ndef test_half(n):\n    assert n\n"


@pytest.mark.parametrize(
    ("files", "node", "refusal"),
    [
        ({FILE: TEST}, NODE, "unspecified"),
        ({FILE: "import calc\ndef test_half():\n    calc.boom()\n"}, NODE, "unspecified"),
        ({FILE: TEST + "def test_undeclared():\n    no_such_name\n"}, NODE, "unspecified"),
        ({FILE: CASES}, NODE, "unspecified"),
        ({FILE: CASES}, f"{NODE}[a b]", "passes_on_base"),
        ({}, NODE, "bad_patch"),
        ({FILE: TEST}, " ", "bad_contract"),
        ({FILE: TEST, "src/calc/more.py": "x = 1\n"}, NODE, "not_only_tests"),
        ({FILE: TEST}, "tests/test_old.py::test_whole", "bad_command"),
        ({FILE: FIXTURE}, NODE, "setup_error"),
        ({FILE: SET_UP}, f"{FILE}::T::test_x", "setup_error"),
        ({FILE: "import pytest\n@pytest.mark.xfail\ndef test_half():\n    assert 0\n"}, NODE, "skipped"),
        ({FILE: TEST, "tests/conftest.py": "import no_such_module\n"}, NODE, "collection_error"),
    ],
)
def test_refusals(driver, calc, files, node, refusal):
    gated = driver.gate(calc, files, COMMAND, node)
    assert refusal_name(gated.refusal) == refusal, gated.reason


def test_a_test_that_hangs_is_no_clean_failure(driver, calc):
    gated = driver.gate(
        calc, {FILE: "def test_half():\n    while True: pass\n"}, COMMAND, NODE, test_seconds=2
    )
    assert refusal_name(gated.refusal) == "limit_exceeded"


def test_the_second_run_finds_nothing_of_the_first(driver, calc):
    text = """import os
def test_half():
    for p in ('x.log', '/tmp/x'):
        if os.path.exists(p): return
        open(p, 'w')
    assert 0
"""
    assert driver.gate(calc, {FILE: text}, COMMAND, NODE).bundle_sha256


def test_a_flaky_test_is_refused(driver, calc):
    text = "import random\n" + "".join(
        f"def test_{n}():\n    assert random.random() < 0.5\n" for n in range(40)
    )
    gated = driver.gate(calc, {FILE: text}, COMMAND, *(f"{FILE}::test_{n}" for n in range(40)))
    assert refusal_name(gated.refusal) == "flaky"


def recipe(runner):
    return Recipe(runner=runner, test_command=BUILT_IN[runner].default_command)


@pytest.mark.parametrize(
    ("runner", "command", "node"),
    [
        ("pytest", f"pytest -xvs --tb short ./{NODE}", NODE),
        ("pytest", f"python3 -m pytest -rA -p no:cacheprovider {FILE}", NODE),
        ("django", "./tests/runtests.py --verbosity 2 --parallel 1 a.b", "test_x (a.b.C)"),
        ("sympy", "bin/test -C sympy/core/tests/test_x.py", "test_x"),
    ],
)
def test_a_runner_may_be_called_in_its_usual_ways(runner, command, node):
    assert check_command(BUILT_IN[runner], recipe(runner), command, [node]) is None


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"pytest {FILE} || true", "no shell"),
        (f"pytest {FILE} 2>&1", "no shell"),
        (f"pytest {FILE}; true", "selects neither"),
        (f"python {FILE}", "must start with"),
        (f"X=1 pytest {FILE}", "must start with"),
        (f"pytest -p mine {FILE}", "not allowed"),
        (f"pytest -c mine.ini {FILE}", "not allowed"),
        ("pytest", "names no test"),
        ("pytest tests", "selects neither"),
        (f"pytest {FILE} ../x.py", "not a path"),
        (f"pytest '{FILE}", "quotation"),
    ],
)
def test_anything_but_one_call_of_the_runner_is_refused(command, said):
    with pytest.raises(ValueError, match=said):
        check_command(BUILT_IN["pytest"], recipe("pytest"), command, [NODE])


@pytest.mark.parametrize("text", ["", "[]", "{}", "[" * 5000, "x" * 200_000])
def test_a_contract_that_is_not_one_is_explained(text):
    with pytest.raises(ValueError, match=r"\w"):
        parse_contract(text)
