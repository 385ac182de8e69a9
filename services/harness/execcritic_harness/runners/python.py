"""Python's runners. A reporter from `inside/` attaches itself to the runner's own process."""

import hmac
import json
import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from importlib import resources
from pathlib import Path, PurePosixPath

from execcritic_harness.languages.layouts import PYTHON
from execcritic_harness.runners.report import Record, Report
from execcritic_harness.runners.runner import Launch, Run, Runner, Split, command_line
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Outcome

_REPORTERS, _SERVER = (
    {
        f.name: f.read_bytes()
        for f in (resources.files(__package__) / name).iterdir()
        if f.name.endswith(".py")
    }
    for name in ("inside", "inside/warm")
)
_STAND_IN = "stand_in"
_SEAL = b"sealed "
_UNITTEST_NAME = re.compile(r"(\w+) \(([\w.-]+)\)")
# pytest explains an assertion by rewriting the calls that it made.
_EXPLANATION = re.compile(r"(?m)^ *\+ +(where|and) .*\n?")


def dotted(test_id: str) -> str:
    """`test_x (module.Class)` and `test_x (module.Class.test_x)` both become `module.Class.test_x`."""
    if match := _UNITTEST_NAME.fullmatch(test_id):
        name, owner = match.groups()
        return owner if owner.endswith(f".{name}") else f"{owner}.{name}"
    return test_id


def _module(path: str) -> str:
    return path.removeprefix("./").removesuffix(".py").replace("/", ".")


class _Python(Runner):
    layout = PYTHON
    by_file = True
    quiet_canary = True
    reporter = ""
    last_word = ""
    """A pattern for the word after which the runner's own arguments begin."""

    def launch(self, run: Run) -> Launch:
        plan = {
            "runner": self.reporter,
            "test_files": [f"{REPO}/{path}" for path in run.test_files if path.endswith(".py")],
            "canary": run.canary,
            "key": run.key,
            "direct": self._is_direct(run.words),
            **run.notes,
        }
        env = {"PYTHONHASHSEED": "0", "DJANGO_TEST_PROCESSES": "1"}
        if self.reporter == "pytest":
            env["PYTEST_PLUGINS"] = "execcritic_pytest"
        words = [re.sub(r"^PYTHONPATH=", f"PYTHONPATH={EXCHANGE}:", word) for word in run.words]
        script = f"PYTHONPATH={EXCHANGE}${{PYTHONPATH:+:$PYTHONPATH}} exec {command_line(words)}"
        files = {**_REPORTERS, **(_SERVER if "stand_ins" in plan else {})}
        return Launch(script, env, {**files, "plan.json": json.dumps(plan).encode()})

    def split(self, run: Run) -> Split | None:
        """A word may only look like a test's name. The server checks what the runner made of each."""
        program = next((n for n, word in enumerate(run.words) if re.search(self.last_word, word)), None)
        if program is None or not self._is_direct(run.words):
            return None
        words, stand_ins, selectors = list(run.words[: program + 1]), list[str](), list[str]()
        for word in run.words[program + 1 :]:
            stand_in = "" if words[-1] in self.valued else self.stand_in(word, run.base)
            selectors += [word] if stand_in else []
            if not stand_in or words[-1] != stand_in:
                words.append(stand_in or word)
                stand_ins += [stand_in] if stand_in else []
        return Split(words, stand_ins, selectors) if selectors else None

    @abstractmethod
    def stand_in(self, word: str, base: Path) -> str:
        """Empty if the word names no test."""

    def read(self, data: bytes, outcome: Outcome, run: Run) -> Report:
        """The reporter ends with a keyed hash of all that it wrote, so an edited report is not complete."""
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

    def of_hidden(self, names: Sequence[str], paths: Sequence[str]) -> list[str]:
        listed = [name.partition("::")[0] for name in names if "::" in name]
        return list(dict.fromkeys(listed)) or self.of_files(paths)

    def _is_direct(self, words: Sequence[str]) -> bool:
        """Whether the first Python to start is the runner, and not a launcher such as tox."""
        program = " ".join(word for word in words[:4] if "=" not in word.partition(" ")[0])
        return bool(
            re.match(r"(python3? )?(-c |-m (pytest|unittest)|\S*(runtests|manage)\.py)|pytest", program)
        )


class Pytest(_Python):
    reporter = "pytest"
    default_command = "python -m pytest -p no:cacheprovider"
    programs: Sequence[str] = ("python -m pytest", "pytest", "py.test")
    flags = r"-[vqsxl]+|-r[a-zA-Z]+|--(verbose|quiet|no-header|disable-warnings)|-p=?no:cacheprovider"
    valued: Sequence[str] = ("--tb", "--color", "--capture", "-k")
    last_word = r"^pytest$"

    def stand_in(self, word: str, base: Path) -> str:
        """pytest chooses its settings and first `conftest.py` files by the folder of a file that exists."""
        path = PurePosixPath(word.partition("::")[0])
        if word.startswith(("-", "/", "@")) or path.suffix != ".py" or ".." in path.parts:
            return ""
        if (
            not os.path.isdir(folder := base / path.parent)
            or folder.resolve() != base.resolve() / path.parent
        ):
            return ""
        files = (entry.name for entry in os.scandir(folder) if entry.is_file(follow_symlinks=False))
        first = min((name for name in files if re.fullmatch(r"\w+\.py", name)), default="")
        return first and str(path.parent / first)

    def of_test(self, test_id: str) -> list[str]:
        return [test_id]

    def selects(self, selector: str, test_id: str) -> bool:
        selector, test_id = selector.removeprefix("./"), test_id.removeprefix("./")
        return test_id == selector or test_id.startswith((f"{selector}::", f"{selector}["))


class Unittest(_Python):
    reporter = "unittest"
    default_command = "python -m unittest"
    programs: Sequence[str] = ("python -m unittest",)
    flags = r"-[vqb]+"
    valued: Sequence[str] = ("-k",)
    last_word = r"^unittest$"

    def stand_in(self, word: str, base: Path) -> str:
        return _STAND_IN if re.fullmatch(r"\w[\w./-]*", word) and word != "discover" else ""

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return [_module(path) for path in super().of_files(paths)]

    def of_test(self, test_id: str) -> list[str]:
        return [dotted(test_id)]

    def of_hidden(self, names: Sequence[str], paths: Sequence[str]) -> list[str]:
        listed = [dotted(name).rsplit(".", 2)[0] for name in names if _UNITTEST_NAME.fullmatch(name)]
        return list(dict.fromkeys([*self.of_files(paths), *listed]))

    def selects(self, selector: str, test_id: str) -> bool:
        return f"{dotted(test_id)}.".startswith(f"{_module(selector)}.")


class Django(Unittest):
    reporter = "django"
    default_command = "python tests/runtests.py --settings=test_sqlite --parallel 1"
    programs = ("python tests/runtests.py", "tests/runtests.py", "python manage.py test")
    flags = r"--no-?input|--no-color|--parallel=1|--settings=test_sqlite|-v[0-3]"
    valued = ("-v", "--verbosity", "-k")
    last_word = r"runtests\.py$|^test$"

    def stand_in(self, word: str, base: Path) -> str:
        """Django's own `runtests.py` installs the application that a label starts with."""
        if not re.fullmatch(r"[^\W\d][\w.-]*", word):
            return ""
        application = word.partition(".")[0]
        return application if os.path.isdir(base / "tests" / application) else _STAND_IN

    def goes_straight_to(self, selector: str, path: str) -> bool:
        return any(self.selects(one, selector) for one in (path, path.removeprefix("tests/")))

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return super().of_files([path.removeprefix("tests/") for path in paths])


class Sympy(Pytest):
    reporter = "sympy"
    default_command = (
        'python -c "import sys, sympy; '
        'sys.exit(not sympy.test(*sys.argv[1:], verbose=True, colors=False, subprocess=False))"'
    )
    programs = ("python bin/test", "bin/test")
    flags = r"-[vC]+|--(verbose|no-colors|no-subprocess|no-cache)"
    valued = ("-k",)
    last_word = r"sympy\.test\("

    def stand_in(self, word: str, base: Path) -> str:
        return "" if word.startswith("-") else _STAND_IN

    def goes_straight_to(self, selector: str, path: str) -> bool:
        return selector == path and bool(self.of_files([path]))

    def of_test(self, test_id: str) -> list[str]:
        return [test_id.partition("::")[0]]

    def selects(self, selector: str, test_id: str) -> bool:
        return selector.endswith(".py") and ("::" not in test_id or super().selects(selector, test_id))
