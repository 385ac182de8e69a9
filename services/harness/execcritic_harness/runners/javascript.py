"""What JavaScript's runners share, and Jest and Vitest, which write the same JSON report."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel, Field

from execcritic.runners.catalog import CATALOG
from execcritic.text import uncoloured
from execcritic_harness.environments import toolchains
from execcritic_harness.environments.readings import node
from execcritic_harness.languages.layouts import JAVASCRIPT
from execcritic_harness.runners.report import Failure, Record, Report, Status
from execcritic_harness.runners.results import Result
from execcritic_harness.runners.runner import (
    REPORT,
    BuiltIn,
    Invocation,
    Launch,
    append_to,
    command_line,
    widen,
)
from execcritic_harness.sandbox.interface import REPO, Outcome

_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_SUITE = re.compile(r"(test|.*[./_-](test|spec)s?|(.*/)?(__tests__|tests?)/.*)\.[cm]?[jt]sx?")
_NOT_A_SUITE = re.compile(r"fixture|__mocks__|helper|util|setup|support/|/_[^/]*$", re.IGNORECASE)
_RUNS_SCRIPT = re.compile(r"\b(?:npm|yarn|pnpm|node)(?: (?:--)?run)? ([\w:.-]+)")
_FRAME = re.compile(r"(?m)^ +at (?:([^()\n]+) \()?(?:file://)?([^():\n]+):(\d{1,9}):\d+\)?$")
_QUOTED_SOURCE = re.compile(r"(?m)^[ >]*\d* *[|│].*\n?")
_QUOTED_CONDITION = re.compile(r"(?s)(?<=evaluated to a falsy value):.*")
_THROWN = re.compile(r"\b\w{0,40}Error(?: \[\w+\])?: .*(?:\n +at .*)*")
_IN_HOOK = re.compile(r"_callCircusHook|callSuiteHook")
# Under the names of the Python errors that mark a mistake in a test's own code.
_MISTAKES = {"ReferenceError": "NameError", "Cannot find module": "ImportError"}


class _Test(BaseModel):
    ancestors: list[str] = Field(alias="ancestorTitles")
    title: str
    status: str
    failures: list[str] | None = Field(default=None, alias="failureMessages")
    meta: dict[str, object] = Field(default_factory=dict)

    @property
    def only_compiled(self) -> bool:
        """Whether this is Vitest's type check of a test, which passes without running it."""
        return self.status == "passed" and self.meta.get("typecheck") is True


class _File(BaseModel):
    name: str
    message: str | None = None
    tests: list[_Test] = Field(alias="assertionResults")


class _Results(BaseModel):
    files: list[_File] = Field(alias="testResults")


class JavaScript(BuiltIn):
    layout = JAVASCRIPT
    toolchain = toolchains.NODE
    by_file = True

    def fit(self, repo: Path) -> int:
        """A runner that the `test` script calls beats one that package.json only mentions."""
        package = node.manifest(repo)
        called = re.search(self.profile.command_pattern, test_script(repo))
        return 2 if called else int(bool(re.search(self.profile.command_pattern, json.dumps(package))))

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return suites(paths)

    def of_test(self, test_id: str) -> list[str]:
        return [test_id.partition(" > ")[0]]

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        listed = [_in_repository(_parts(name)[0], exists) for name in names]
        return list(dict.fromkeys(listed)) if all(listed) else []

    def find(self, name: str, report: Report) -> Sequence[Record]:
        """Matches a listed name loosely.

        A log's parser trims titles, loses outer groups, and counts a path from a package or from `/`.
        """
        path, titles = _parts(name)
        wanted, found = " ".join(" ".join(titles).split()), dict[bool, list[Record]]()
        for test_id in report.ending_like(titles[-1]):
            own_path, own = _parts(test_id)
            if not path or f"/{own_path}".endswith(f"/{path}") or path.endswith(f"/{own_path}"):
                tails = [" ".join(" ".join(own[n:]).split()) for n in range(len(own))]
                if wanted in tails:
                    found.setdefault(True, []).extend(report.records(test_id))
                elif titles[1:] and titles[-1] == own[-1]:
                    found.setdefault(False, []).extend(report.records(test_id))
        return found.get(True) or found.get(False, [])

    def is_debris(self, name: str, gold: Report, exists: Callable[[str], bool]) -> bool:
        """Says whether a name is in a file that ran, and so is a line of its output or a cut title."""
        path = _parts(name)[0]
        ran = (_parts(test_id)[0] for test_id in gold.ids)
        in_file = path and any(f"/{own}".endswith(f"/{path}") or path.endswith(f"/{own}") for own in ran)
        return bool(in_file) or super().is_debris(name, gold, exists)

    def selects(self, selector: str, test_id: str) -> bool:
        path = test_id.partition(" > ")[0]
        return selector.removeprefix("./") in path or not _SCRIPT.fullmatch(path)


class _LikeJest(JavaScript):
    valued = ("-t", "--testNamePattern")
    options: Sequence[str] = ()
    imports = ""
    """Binds `$test` and `$expect`."""

    def command_for(self, repo: Path) -> str:
        """Keeps the variables and the settings file of the project's `test` script."""
        words = step_calling(repo, self.profile.command_pattern)
        modules = ["NODE_OPTIONS=--experimental-vm-modules"] * ("--experimental-vm-modules" in words)
        own = options_of(words, "-c|--config")
        return shlex.join([*variables_of(words), *modules, *self.default_command.split(), *own])

    def launch(self, run: Invocation) -> Launch:
        checks = enumerate(("(1).toBe(2)", "([1]).toEqual([2])", "(() => {}).toThrow()"))
        tests = "".join(f"$test('{run.canary} {n}', () => {{ $expect{check}; }});\n" for n, check in checks)
        canary = f"\n;{self.imports}\n{tests}".replace("$", run.canary)
        plant = append_to(self.of_files(run.test_files), r"\b(test|it|describe)[.(]", "canary")
        words = past_npm(widen(run.words, self.valued, f"|{run.canary}"))
        command = command_line([*words, *self.options, f"--outputFile={REPORT}"])
        return Launch(f"{plant}exec {command}", {"NO_COLOR": "1"}, {"canary": canary.encode()})

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        records = []
        for file in _Results.model_validate_json(data).files:
            path = file.name.removeprefix(f"{REPO}/")
            records += [_record(path, test) for test in file.tests if not test.only_compiled]
            if file.message and not any(test.failures for test in file.tests):
                records.append(Record(kind="collection", id=path, failure=failure_of(file.message)))
        return Report(records, True, run.canary)


class Jest(_LikeJest):
    profile = CATALOG["jest"]
    default_command = "npx jest"
    programs = ("npx jest", "jest", "yarn jest")
    flags = r"-i|--(verbose|runInBand|ci|silent|no-coverage|runTestsByPath)"
    options = ("--json", "--bail=0", "--coverage=false")
    imports = "const $test = test, $expect = expect;"


class Vitest(_LikeJest):
    profile = CATALOG["vitest"]
    default_command = "npx vitest run"
    programs = ("npx vitest run", "vitest run")
    flags = r"--(run|silent|no-color|reporter=verbose)"
    options = ("--watch=false", "--reporter=json", "--bail=0", "--coverage.enabled=false")
    imports = "import { test as $test, expect as $expect } from 'vitest';"


def _parts(name: str) -> tuple[str, list[str]]:
    """Returns a test's file, if its name starts with one, and its titles."""
    first, *rest = (part.strip() for part in re.split(r" [>|] |(?<=\.[jt]s)::|(?<=\.[jt]sx)::", name))
    return (first, rest) if _SCRIPT.fullmatch(first) and rest else ("", [first, *rest])


def _in_repository(path: str, exists: Callable[[str], bool]) -> str:
    """Returns the longest end of an absolute path that is a file here."""
    ends = (path.split("/", n)[-1] for n in range(1, path.count("/") + 1))
    return next(filter(exists, ends), "") if path.startswith("/") else path


def _is_support(path: str) -> bool:
    if "tap-snapshots/" in path:
        return True
    return bool(_NOT_A_SUITE.search(path)) and not re.search(r"\.(test|spec)\.", path)


def test_script(repo: Path) -> str:
    """Returns the commands of the scripts whose names start with `test`, and of those that `test` runs."""
    named = node.scripts(repo)
    own = sorted(name for name in named if name.startswith("test"))
    called = [name for name in _RUNS_SCRIPT.findall(named.get("test", "")) if name in named]
    return " ; ".join(named[name] for name in dict.fromkeys([*own, *called]))


def step_calling(repo: Path, pattern: str) -> list[str]:
    """Returns the words of the first step of the test scripts that matches a runner's pattern."""
    steps = re.split(r"&&|\|\||;", test_script(repo))
    try:
        return shlex.split(next((step for step in steps if re.search(pattern, step)), ""))
    except ValueError:
        return []


def variables_of(words: Sequence[str]) -> list[str]:
    """Returns the variables that a step sets, as words that a test command can start with."""
    return [word for word in words if re.fullmatch(r"[A-Z][A-Z_]*=[^$`]*", word)]


def options_of(words: Sequence[str], pattern: str) -> list[str]:
    """Returns each option that matches a pattern, with its value."""
    split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return [word for pair in pairwise(split) if re.fullmatch(pattern, pair[0]) for word in pair]


def canary_by_import(run: Invocation, module: str, tests: str) -> tuple[str, dict[str, bytes]]:
    """Returns shell that appends tests to each test file that loads a module, and the files that it needs.

    In `tests`, `$test` is that module and `$assert` is Node's.
    """
    imports = {
        "require": f"const $test = require('{module}'), $assert = require('assert');",
        "from": f"import $test from '{module}'; import $assert from 'assert';",
    }
    files = {how: f"\n;{text}\n{tests}".replace("$", run.canary).encode() for how, text in imports.items()}
    return "".join(
        append_to(suites(run.test_files), f"{how}[ (].{module}['\"]", how) for how in imports
    ), files


def suites(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if _SUITE.fullmatch(path) and not _is_support(path)]


def past_npm(words: Sequence[str]) -> list[str]:
    """Makes sure that options added to a command reach the runner, and not npm."""
    return [*words, *(["--"] if words[0] == "npm" and "--" not in words else [])]


def record_of(path: str, titles: Sequence[str], status: Status, said: str = "") -> Record:
    nested, spaced = " > ".join(titles), " ".join(titles)
    return Record(
        id=f"{path} > {nested}" if path else nested,
        aliases=[nested, spaced, titles[-1], f"{path} | {spaced}", f"{path}::{spaced}"],
        status=status,
        failure=failure_of(said) if status in ("failed", "error") else None,
    )


def record_of_result(one: Result) -> Record:
    if one.kind == "test":
        return record_of(one.path, one.titles, one.status, one.said)
    return Record(kind=one.kind, id=one.path, failure=failure_of(one.said))


def load_error(console: str) -> list[Record]:
    """Finds why a file could not be loaded, without the source that Node quotes above the error."""
    found = _THROWN.search(uncoloured(console))
    return [Record(kind="collection", failure=failure_of(found[0]))] if found else []


def _record(path: str, test: _Test) -> Record:
    statuses: dict[str, Status] = {"passed": "passed", "failed": "failed"}
    status, first = statuses.get(test.status, "skipped"), "".join((test.failures or ())[:1])
    in_hook = status == "failed" and _IN_HOOK.search(first)
    return record_of(path, [*filter(None, test.ancestors), test.title], "error" if in_hook else status, first)


def failure_of(said: str) -> Failure:
    said = uncoloured(said)
    frames = [
        (path if path.startswith("/") else f"{REPO}/{path}", int(line), name)
        for name, path, line in _FRAME.findall(said)
        if "node_modules/" not in path
    ]
    message = _QUOTED_SOURCE.sub("", re.split(r"\n +at ", said)[0]).rpartition("Details:")[2].strip()
    message = _QUOTED_CONDITION.sub("", message)
    kinds = [kind for phrase, kind in _MISTAKES.items() if phrase in message.partition("\n")[0]]
    return Failure(message=message, kinds=["", *kinds], frames=frames[::-1])
