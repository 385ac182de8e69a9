"""Our hooks change no outcome: each test ends as it does under the runner alone."""

import dataclasses
import re
import subprocess
from pathlib import Path

import pytest

from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.runners.python import Unittest
from execcritic_harness.sandbox import conda
from support import write_tree
from support.probes import BUG, GOLD

CORE = """
import os, re, sys, unittest, weakref
import pytest
from calc import add

@pytest.fixture
def broken():
    raise KeyError
@pytest.fixture
def untidy():
    yield
    raise KeyError
def expecting(function):
    def test():
        try:
            function()
        except KeyError:
            return
        assert False
    return test
class Counted:
    calls = 0
    def __eq__(self, other):
        Counted.calls += 1
        return True

def test_passes():
    assert add(2, 3) == 5
def test_fails():
    assert add(2, 3) == 6
def test_returns_early():
    if add(1, 1) == 2:
        return
    assert False
def test_only_a_docstring():
    "Nothing."
def test_set_up(broken):
    pass
def test_tear_down(untidy):
    pass
def test_skips():
    pytest.skip("no")
@pytest.mark.xfail
def test_xfails():
    assert False
@pytest.mark.xfail
def test_xpasses():
    pass
@pytest.mark.xfail(strict=True)
def test_xpasses_strictly():
    pass
@pytest.mark.parametrize("n", [1, 2])
def test_cases(n):
    assert n == 1
@expecting
def test_a_decorator_expects_an_error():
    raise KeyError
def test_catches_its_own_assertion():
    with pytest.raises(AssertionError):
        with open(os.devnull):
            assert add(1, 1) == 3
def test_a_matcher():
    from unittest.mock import ANY
    assert {"sum": add(1, 1)} == {"sum": ANY}
    assert add(0.1, 0.2) == pytest.approx(0.3)
def test_compares_once():
    assert Counted() == 1
    assert Counted.calls == 1
def test_keeps_nothing_alive():
    value = Counted()
    gone = weakref.ref(value)
    same = value == 1
    del value
    assert same and gone() is None
def test_sees_its_own_frame():
    frame = sys._getframe()
    assert frame.f_lineno == frame.f_code.co_firstlineno + 2
    assert [name for name in frame.f_locals if name[0] != "@"] == ["frame"]
def test_the_cache(request):
    request.config.cache.set("a/b", 1)
def test_the_session(request):
    assert not [item for item in request.session.items if re.search("test_q[0-9a-f]{12}", item.nodeid)]
    assert "execcritic" not in os.environ.get("PYTEST_PLUGINS", "") + os.environ.get("PYTHONPATH", "")

class Shared:
    def test_inherited(self):
        assert add(1, 1) == 2
class TestPlain(Shared):
    def test_overrides(self):
        super().test_inherited()
class Case(Shared, unittest.TestCase):
    def test_passes(self):
        self.assertEqual(add(2, 3), 5)
    def test_fails(self):
        self.assertEqual(add(2, 3), 6)
    @unittest.expectedFailure
    def test_expected(self):
        self.fail()
    def test_subtests(self):
        for n in range(2):
            with self.subTest(n=n):
                self.assertLess(n, 2)
"""
LAST = """
import pytest
@pytest.fixture(scope="module")
def untidy():
    yield
    raise KeyError
def test_gets_its_modules_tear_down(untidy):
    pass
"""
# The 25 most downloaded packages named pytest-*, in April 2026, and others that hook as deeply. For each:
# its options, and tests that use it.
PLUGINS = {
    "pytest-cov": ("--cov=calc", ""),
    "pytest-asyncio": (
        "",
        """import asyncio
@pytest.mark.asyncio
@pytest.mark.parametrize("n", [5, 6])
async def test_awaits(n):
    await asyncio.sleep(0)
    assert add(2, 3) == n
class Awaiting(unittest.IsolatedAsyncioTestCase):
    async def test_awaits(self):
        await asyncio.sleep(0)""",
    ),
    "pytest-xdist": ("-n 2", "def test_worker(worker_id):\n    assert worker_id"),
    "pytest-mock": (
        "",
        "def test_mocks(mocker):\n    m = mocker.patch('os.path.relpath')\n"
        "    m(1)\n    m.assert_called_with(mocker.ANY)",
    ),
    "pytest-json-ctrf": ("--ctrf /tmp/ctrf.json", ""),
    "pytest-timeout": ("", "@pytest.mark.timeout(0.2)\ndef test_hangs():\n    while True: pass"),
    "pytest-rerunfailures": (
        "--reruns 2",
        "tries = []\ndef test_again():\n    tries.append(1)\n    assert tries[1:]",
    ),
    "pytest-metadata": ("--metadata a b", ""),
    "pytest-env": ("-o env=A=b", "def test_variable():\n    assert os.environ['A'] == 'b'"),
    "pytest-html": ("--html /tmp/report.html", ""),
    "pytest-django": (
        "--ds site_settings",
        """from django.db import connection
from django.test import TestCase
@pytest.mark.django_db
def test_database():
    connection.cursor().execute("select 1")
class Stored(TestCase):
    def test_queries(self):
        with self.assertNumQueries(1):
            connection.cursor().execute("select 1")""",
    ),
    "pytest-benchmark": (
        "--benchmark-max-time 0.01",
        "def test_timed(benchmark):\n    assert benchmark(add, 2, 3) == 5",
    ),
    "pytest-split": ("--splits 2 --group 1", ""),
    "pytest-socket": ("--disable-socket", "def test_socket():\n    __import__('socket').socket()"),
    "pytest-repeat": ("", "@pytest.mark.repeat(2)\ndef test_twice():\n    assert add(1, 1) == 2"),
    "pytest-json-report": ("--json-report", ""),
    "pytest-unordered": (
        "",
        "def test_any_order():\n    assert [2, 1] == __import__('pytest_unordered').unordered([1, 2])",
    ),
    "pytest-forked": ("--forked", "def test_dies():\n    os.abort()"),
    "pytest-base-url": ("--base-url http://a", "def test_url(base_url):\n    assert base_url"),
    "pytest-playwright": ("", "def test_browser(browser_name):\n    assert browser_name"),
    "pytest-custom-exit-code": ("--suppress-tests-failed-exit-code", ""),
    "pytest-icdiff": ("", ""),
    "pytest-instafail": ("--instafail", ""),
    "pytest-httpx": (
        "",
        "def test_unasked(httpx_mock):\n    httpx_mock.add_response()\ndef test_asked(httpx_mock):\n"
        "    httpx_mock.add_response()\n    __import__('httpx').get('http://a')",
    ),
    "pytest-randomly": ("--randomly-seed 1", ""),
    "anyio": (
        "",
        "@pytest.mark.anyio\n@pytest.mark.parametrize('anyio_backend', ['asyncio'])\n"
        "async def test_any(anyio_backend):\n    pass",
    ),
    "typeguard": ("--typeguard-packages calc", ""),
    "hypothesis": (
        "",
        """from hypothesis import assume, given, settings, strategies as st
@pytest.mark.parametrize("limit", [5, 500])
@settings(derandomize=True, deadline=None)
@given(st.integers(0, 100))
def test_many(limit, n):
    assume(n % 2)
    assert n < limit""",
    ),
    "pyfakefs": (
        "",
        "def test_no_disk(fs):\n    assert fs == fs\ndef test_fails_with_no_disk(fs):\n    assert not fs",
    ),
    "flaky": (
        "",
        "from flaky import flaky\ntries = []\n"
        "@flaky\ndef test_again():\n    tries.append(1)\n    assert tries[1:]",
    ),
    "pytest-retry": (
        "--retries 1",
        "tries = []\ndef test_again():\n    tries.append(1)\n    assert tries[1:]",
    ),
    "pytest-check": (
        "",
        "@pytest.mark.parametrize('n', [1, 2])\ndef test_soft(check, n):\n"
        "    with check:\n        assert n == 1",
    ),
    "pytest-subtests": (
        "",
        "@pytest.mark.parametrize('n', [1, 2])\ndef test_parts(subtests, n):\n"
        "    with subtests.test():\n        assert n == 1",
    ),
}
IN_CI = ("pytest-asyncio", "pytest-rerunfailures", "pytest-forked")
FILES = {
    "calc.py": BUG,
    "site_settings.py": "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}\n",
    "tests/test_core.py": CORE,
    "tests/test_zz.py": LAST,
}


def assert_same(driver, environment, command):
    """The plain run is read from pytest's own summary."""
    checkout, patch = driver.executor.open(environment), driver.patch(environment, GOLD)
    driver.wait(checkout.apply([patch]))
    said = driver.run(checkout, f"{command} -rpfEX", 300).output
    lines = re.findall(r"(?m)^(PASSED|XPASS|FAILED|ERROR|FAIL|SUBFAIL)\S* .*?(tests/\S+::\S+)", said)
    failed = {name.replace("::()", "") for word, name in lines if "PASS" not in word}
    passed = {name.replace("::()", "") for _, name in lines} - failed
    run = driver.wait(driver.executor.execute(environment, patch, b"", command, 300))
    ours = {name: run.report.status(name) for name in run.report.ids}
    assert (run.finished, run.report.canary_ran, run.report.flags) == (True, True, set()), run.output
    assert len(passed) > 5 and len(failed) > 2, said
    assert {name for name, status in ours.items() if status == "passed"} == passed, said
    assert {name for name, status in ours.items() if status not in ("passed", "skipped", "xfailed")} == failed


@pytest.mark.parametrize(
    "plugin", [pytest.param(n, marks=[pytest.mark.slow] * (n not in IN_CI)) for n in PLUGINS]
)
def test_under_a_plugin(roomy_driver, tmp_path, plugin):
    options, tests = PLUGINS[plugin]
    own = f"import os, unittest\nimport pytest\nfrom calc import add\n{tests}\n"
    folder = write_tree(tmp_path, {**FILES, "tests/test_plugin.py": own})
    # pytest-forked 1.7.5 fails every test under pytest 9.2.
    packages = ["pytest<9" if "forked" in plugin else "pytest", plugin, *["django"] * ("django" in plugin)]
    assert_same(
        roomy_driver, roomy_driver.build(folder, packages=packages), f"python -m pytest tests {options}"
    )


@pytest.mark.parametrize("options", ["--assert=plain", "--import-mode=importlib", "-W error", "--ff -s"])
def test_under_an_option(driver, tmp_path, options):
    assert_same(driver, driver.build(write_tree(tmp_path, FILES)), f"python -m pytest tests {options}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "version"),
    [
        ("3.6", "3.3.1"),
        ("3.7", "4.6.11"),
        ("3.8", "5.4.3"),
        ("3.9", "6.2.5"),
        ("3.12", "7.4.0"),
        ("3.14", "9.*"),
    ],
)
def test_under_another_version(roomy_driver, tmp_path, python, version):
    packages = [f"pytest=={version}", *["attrs==17.4.0"] * (version == "3.3.1")]
    environment = roomy_driver.build(write_tree(tmp_path, FILES), python=python, packages=packages)
    assert_same(roomy_driver, environment, "python -m pytest tests")


def test_under_python_3_5(driver, tmp_path):
    """uv makes no environment for it, so only a task's own image has one."""
    old = "pytest==3.3.1 attrs==17.4.0 pluggy==0.6.0 py==1.5.2 six==1.16.0 setuptools==44.1.1"
    environment = driver.build(
        write_tree(tmp_path, FILES), install=f"uv pip install --target /opt/venv/old {old}"
    )
    prefix = driver.wait(conda.install("python 3.5.*", driver.settings))
    env = {**environment.image.env, "PATH": f"{prefix}/bin:/usr/bin:/bin", "PYTHONPATH": "/opt/venv/old"}
    environment = dataclasses.replace(
        environment, image=dataclasses.replace(environment.image, tools=[prefix], env=env)
    )
    assert_same(driver, environment, "python -m pytest tests")
    run = driver.wait(
        driver.executor.execute(
            dataclasses.replace(
                environment, recipe=Recipe(runner="unittest", test_command="x"), runner=Unittest()
            ),
            b"",
            b"",
            "python -m unittest tests.test_core",
            60,
        )
    )
    statuses = [
        run.report.status(f"tests.test_core.Case.test_{name}") for name in ("passes", "subtests", "expected")
    ]
    assert (run.finished, statuses) == (True, ["failed", "passed", "xfailed"])


def test_all_that_runs_in_a_tasks_python_parses_under_3_5(driver):
    python = driver.wait(conda.install("python 3.5.*", driver.settings)) / "bin/python"
    files = list(Path(conda.__file__).parents[1].glob("*/inside/*.py"))
    script = "import ast, sys; print(len([ast.parse(open(p, 'rb').read(), p) for p in sys.argv[1:]]))"
    assert int(subprocess.check_output([python, "-c", script, *files])) == len(files) > 10
