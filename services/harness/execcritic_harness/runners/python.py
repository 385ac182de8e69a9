"""Python's runners. A reporter from `inside/` attaches itself to the runner's own process."""

import hmac
import json
import re
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path, PurePosixPath

from execcritic.git import patches
from execcritic.runners.catalog import CATALOG
from execcritic_harness.languages.layouts import PYTHON
from execcritic_harness.runners.report import Record, Report
from execcritic_harness.runners.runner import BuiltIn, Invocation, Launch, command_line
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Outcome

_REPORTERS = {
    file.name: file.read_bytes()
    for file in (resources.files(__package__) / "inside").iterdir()
    if file.name.endswith(".py")
}
_SEAL = b"sealed "
_UNITTEST_NAME = re.compile(r"(\w+) \(([\w.-]+)\)")
# pytest explains an assertion by rewriting the calls that it made.
_EXPLANATION = re.compile(r"(?m)^ *\+ +(where|and) .*\n?")


def dotted(test_id: str) -> str:
    """Turns `test_x (module.Class)` and `test_x (module.Class.test_x)` into `module.Class.test_x`."""
    if match := _UNITTEST_NAME.fullmatch(test_id):
        name, owner = match.groups()
        return owner if owner.endswith(f".{name}") else f"{owner}.{name}"
    return test_id


def _module(path: str) -> str:
    return path.removeprefix("./").removesuffix(".py").replace("/", ".")


class _Python(BuiltIn):
    layout = PYTHON
    by_file = True
    quiet_canary = True
    reporter = ""

    def launch(self, run: Invocation) -> Launch:
        plan = {
            "runner": self.reporter,
            "test_files": [f"{REPO}/{path}" for path in run.test_files if path.endswith(".py")],
            "root": REPO,
            "added": {
                path: list(patches.added_lines(section))
                for path, section in patches.sections(run.source)
                if path.endswith(".py")
            },
            "canary": run.canary,
            "key": run.key,
            "direct": self._is_direct(run.words),
        }
        env = {"PYTHONHASHSEED": "0", "DJANGO_TEST_PROCESSES": "1"}
        words = [re.sub(r"^PYTHONPATH=", f"PYTHONPATH={EXCHANGE}:", word) for word in run.words]
        script = f"PYTHONPATH={EXCHANGE}${{PYTHONPATH:+:$PYTHONPATH}} exec {command_line(words)}"
        if self.reporter == "pytest":
            script = f"PYTEST_PLUGINS=execcritic_pytest${{PYTEST_PLUGINS:+,$PYTEST_PLUGINS}} {script}"
        return Launch(script, env, {**_REPORTERS, "plan.json": json.dumps(plan).encode()})

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        """Parses the reporter's lines.

        The reporter ends with a keyed hash of all that it wrote, so an edited report is not complete.
        """
        body, sealed, rest = (b"\n" + data).rpartition(b"\n" + _SEAL)
        body = (body + b"\n")[1:] if sealed else data
        complete = bool(sealed) and rest[:64] == hmac.digest(run.key.encode(), body, "sha256").hex().encode()
        lines = (line for line in body.splitlines() if not line.startswith(_SEAL))
        records = [Record.model_validate_json(line) for line in lines]
        for failure in (record.failure for record in records if record.failure):
            failure.message = _EXPLANATION.sub("", failure.message)
        return Report(records, complete, run.canary)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        pattern = r"(unit)?test.*\.py|.*_tests?\.py"
        return [path for path in paths if re.fullmatch(pattern, PurePosixPath(path).name)]

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        listed = [name.partition("::")[0] for name in names if "::" in name]
        return list(filter(exists, dict.fromkeys(listed))) or self.of_files(paths)

    def _is_direct(self, words: Sequence[str]) -> bool:
        """Says whether the first Python to start is the runner, and not a launcher such as tox."""
        program = " ".join(word for word in words[:4] if "=" not in word.partition(" ")[0])
        return bool(
            re.match(r"(python3? )?(-c |-m (pytest|unittest)|\S*(runtests|manage)\.py)|pytest", program)
        )


class Pytest(_Python):
    profile = CATALOG["pytest"]
    reporter = "pytest"
    default_command = "python -m pytest"
    programs: Sequence[str] = ("python -m pytest", "pytest", "py.test")
    flags = r"-[vqsxl]+|-r[a-zA-Z]+|--(verbose|quiet|no-header|disable-warnings)|-p=?no:cacheprovider"
    valued: Sequence[str] = ("--tb", "--color", "--capture", "-k")

    def python_install(self) -> list[str]:
        return ["{ python -c 'import pytest' 2>/dev/null || uv pip install pytest; }"]

    def of_test(self, test_id: str) -> list[str]:
        return [test_id]

    def find(self, name: str, report: Report) -> Sequence[Record]:
        """Finds a test whose parameter is an absolute path, which SWE-bench cuts down to its last part."""
        test, _, last = name.partition("[/")
        cases = report.records(test) if last else ()
        return [r for r in cases if "[/" in r.id and r.id.partition(" ")[0].endswith(f"/{last}")]

    def is_debris(self, name: str, gold: Report, exists: Callable[[str], bool]) -> bool:
        """Whether a name is of no file here. A run that a test starts prints ids too."""
        path, separator, _ = name.partition("::")
        return not exists(path) if separator else not (re.fullmatch(r"test\w*", name) or exists(name))

    def selects(self, selector: str, test_id: str) -> bool:
        selector, test_id = selector.removeprefix("./"), test_id.removeprefix("./")
        return test_id == selector or test_id.startswith((f"{selector}::", f"{selector}["))


class Unittest(_Python):
    profile = CATALOG["unittest"]
    reporter = "unittest"
    default_command = "python -m unittest"
    programs: Sequence[str] = ("python -m unittest",)
    flags = r"-[vqb]+"
    valued: Sequence[str] = ("-k",)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return [_module(path) for path in super().of_files(paths)]

    def of_test(self, test_id: str) -> list[str]:
        return [dotted(test_id)]

    def is_debris(self, name: str, gold: Report, exists: Callable[[str], bool]) -> bool:
        """Says whether a name is not a test's, but what one printed before its result."""
        return not (_UNITTEST_NAME.fullmatch(name) or re.fullmatch(r"[\w.]+\.test\w*", name))

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        listed = [dotted(name).rsplit(".", 2)[0] for name in names if _UNITTEST_NAME.fullmatch(name)]
        return list(dict.fromkeys([*self.of_files(paths), *listed]))

    def selects(self, selector: str, test_id: str) -> bool:
        return f"{dotted(test_id)}.".startswith(f"{_module(selector)}.")


class Django(Unittest):
    profile = CATALOG["django"]
    reporter = "django"
    default_command = "python tests/runtests.py --settings=test_sqlite --parallel 1"
    programs = ("python tests/runtests.py", "tests/runtests.py", "python manage.py test")
    flags = r"--no-?input|--no-color|--parallel=1|--settings=test_sqlite|-v[0-3]"
    valued = ("-v", "--verbosity", "-k")

    def command_for(self, repo: Path) -> str:
        return "python manage.py test" if (repo / "manage.py").exists() else self.default_command

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return super().of_files([path.removeprefix("tests/") for path in paths])


class Sympy(Pytest):
    profile = CATALOG["sympy"]
    reporter = "sympy"
    default_command = (
        'python -c "import sys, sympy; '
        'sys.exit(not sympy.test(*sys.argv[1:], verbose=True, colors=False, subprocess=False))"'
    )
    programs = ("python bin/test", "bin/test")
    flags = r"-[vC]+|--(verbose|no-colors|no-subprocess|no-cache)"
    valued = ("-k",)

    def python_install(self) -> list[str]:
        return []

    def of_test(self, test_id: str) -> list[str]:
        return [test_id.partition("::")[0]]

    def selects(self, selector: str, test_id: str) -> bool:
        return selector.endswith(".py") and ("::" not in test_id or super().selects(selector, test_id))
