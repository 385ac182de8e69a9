"""Jest and Vitest, which write the same JSON report."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, Field

from execcritic_harness.languages.layouts import JAVASCRIPT
from execcritic_harness.runners.report import Failure, Record, Report, Status
from execcritic_harness.runners.runner import REPORT, Launch, Run, Runner, append_to, command_line, widen
from execcritic_harness.sandbox.interface import REPO, Outcome

_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_SUITE = re.compile(r"(.*[./_-](test|spec)s?|(.*/)?(__tests__|tests?)/.*)\.[cm]?[jt]sx?")
_NOT_A_SUITE = re.compile(r"fixture|__mocks__|helper|util|setup", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME = re.compile(r"(?m)^ +at (?:([^()\n]+) \()?(?:file://)?([^():\n]+):(\d{1,9}):\d+\)?$")
_QUOTED_SOURCE = re.compile(r"(?m)^[ >]*\d* *[|│].*\n?")
_IN_HOOK = re.compile(r"_callCircusHook|callSuiteHook")
# Under the names of the Python errors that mark a mistake in a test's own code.
_MISTAKES = {"ReferenceError": "NameError", "Cannot find module": "ImportError"}


class _Test(BaseModel):
    ancestors: list[str] = Field(alias="ancestorTitles")
    title: str
    status: str
    failures: list[str] | None = Field(default=None, alias="failureMessages")


class _File(BaseModel):
    name: str
    message: str | None = None
    tests: list[_Test] = Field(alias="assertionResults")


class _Results(BaseModel):
    files: list[_File] = Field(alias="testResults")


class _JavaScript(Runner):
    layout = JAVASCRIPT
    by_file = True
    valued = ("-t", "--testNamePattern")
    options: Sequence[str] = ()
    imports = ""
    """Binds `$test` and `$expect`."""

    def launch(self, run: Run) -> Launch:
        checks = enumerate(("(1).toBe(2)", "([1]).toEqual([2])", "(() => {}).toThrow()"))
        tests = "".join(f"$test('{run.canary} {n}', () => {{ $expect{check}; }});\n" for n, check in checks)
        canary = f"\n;{self.imports}\n{tests}".replace("$", run.canary)
        plant = append_to(self.of_files(run.test_files), r"\b(test|it|describe)[.(]", "canary")
        words = widen(run.words, self.valued, f"|{run.canary}")
        words += ["--"] if words[0] == "npm" and "--" not in words else []
        command = command_line([*words, *self.options, f"--outputFile={REPORT}"])
        return Launch(f"{plant}exec {command}", {"NO_COLOR": "1"}, {"canary": canary.encode()})

    def read(self, data: bytes, outcome: Outcome, run: Run) -> Report:
        records = []
        for file in _Results.model_validate_json(data).files:
            path = file.name.removeprefix(f"{REPO}/")
            records += [_record(path, test) for test in file.tests]
            if file.message and not any(test.failures for test in file.tests):
                records.append(Record(kind="collection", id=path, failure=_failure(file.message)))
        return Report(records, True, run.canary)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if _SUITE.fullmatch(path) and not _is_support(path)]

    def of_test(self, test_id: str) -> list[str]:
        return [test_id.partition(" > ")[0]]

    def of_hidden(self, names: Sequence[str], paths: Sequence[str]) -> list[str]:
        listed = [re.split(r" [>|] ", name)[0] for name in names]
        return list(dict.fromkeys(listed)) if all(map(_SCRIPT.fullmatch, listed)) else []

    def selects(self, selector: str, test_id: str) -> bool:
        path = test_id.partition(" > ")[0]
        return selector.removeprefix("./") in path or not _SCRIPT.fullmatch(path)


class Jest(_JavaScript):
    default_command = "npx jest"
    programs = ("npx jest", "jest", "yarn jest")
    flags = r"-i|--(verbose|runInBand|ci|silent|no-coverage|runTestsByPath)"
    options = ("--json", "--ci", "--bail=0", "--coverage=false")
    imports = "const $test = test, $expect = expect;"


class Vitest(_JavaScript):
    default_command = "npx vitest run"
    programs = ("npx vitest run", "vitest run")
    flags = r"--(run|silent|no-color|reporter=verbose)"
    options = ("--watch=false", "--reporter=json", "--bail=0", "--retry=0", "--coverage.enabled=false")
    imports = "import { test as $test, expect as $expect } from 'vitest';"


def _is_support(path: str) -> bool:
    return bool(_NOT_A_SUITE.search(path)) and not re.search(r"\.(test|spec)\.", path)


def _record(path: str, test: _Test) -> Record:
    titles = [*filter(None, test.ancestors), test.title]
    nested, spaced = " > ".join(titles), " ".join(titles)
    statuses: dict[str, Status] = {"passed": "passed", "failed": "failed"}
    record = Record(
        id=f"{path} > {nested}",
        aliases=[nested, spaced, test.title, f"{path} | {spaced}", f"{path}::{spaced}"],
        status=statuses.get(test.status, "skipped"),
    )
    if record.status == "failed":
        first = "".join((test.failures or ())[:1])
        record.failure, record.status = _failure(first), "error" if _IN_HOOK.search(first) else "failed"
    return record


def _failure(said: str) -> Failure:
    said = _COLOUR.sub("", said)
    frames = [
        (path if path.startswith("/") else f"{REPO}/{path}", int(line), name)
        for name, path, line in _FRAME.findall(said)
        if "node_modules/" not in path
    ]
    message = _QUOTED_SOURCE.sub("", re.split(r"\n +at ", said)[0]).rpartition("Details:")[2].strip()
    kinds = [kind for phrase, kind in _MISTAKES.items() if phrase in message.partition("\n")[0]]
    return Failure(message=message, kinds=["", *kinds], frames=frames[::-1])
