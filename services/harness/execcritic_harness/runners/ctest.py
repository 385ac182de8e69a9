"""CMake's ctest, for C and C++. A GoogleTest binary's own report counts, and not its exit code."""

import json
import re
import shlex
from collections import defaultdict
from itertools import pairwise
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from execcritic.runners.catalog import CATALOG
from execcritic_harness.environments import toolchains
from execcritic_harness.languages.layouts import C
from execcritic_harness.runners import junit
from execcritic_harness.runners.report import Failure, Record, Report
from execcritic_harness.runners.runner import (
    REPORT,
    BuiltIn,
    Invocation,
    Launch,
    append_to,
    build_errors,
    command_line,
    widen,
)
from execcritic_harness.sandbox.interface import EXCHANGE, Outcome

_OUTSIDE_THE_BODY = re.compile(r"thrown in (SetUp|TearDown|the test fixture)")
# GoogleTest and assert() quote the expressions that they compared. Only the values are kept.
_EXPRESSIONS = (
    (r"(?m)^  .*\n    Which is: ", "  "),
    (r"(?m)^Value of: .*\n", ""),
    (r"(?m)^Expected: \(.*\) (\S+) \(.*\), actual", r"Expected: left \1 right, actual"),
    (r"(?m)^Expected: .* (throws an|doesn't throw)", r"Expected: it \1"),
    (r"(?m)^The difference between .* is (\S+), which exceeds .*", r"The difference is \1, where"),
    (r"(?m)^.* evaluates to ", "a value is "),
    (r"(?m)^(/\S+:\d+|unknown file)\n", ""),
)


class Ctest(BuiltIn):
    profile = CATALOG["ctest"]
    layout = C
    toolchain = toolchains.CMAKE
    compiles = True
    default_command = "ctest --test-dir build"
    flags = r"-V|--(verbose|output-on-failure)"
    valued = ("-R", "--tests-regex")

    def launch(self, run: Invocation) -> Launch:
        checks = ("EXPECT_EQ(1, 2)", "ASSERT_EQ(1, 2)", "EXPECT_TRUE(false)", "ASSERT_TRUE(false)")
        plant, files = "", {}
        for index, path in enumerate(p for p in run.test_files if re.search(r"\.c(c|pp|xx)$", p)):
            # Two files of one binary may not define the same test.
            tests = (f"\nTEST({run.canary}, n{index}x{n}) {{ {check}; }}\n" for n, check in enumerate(checks))
            files[f"canary{index}"] = "".join(tests).encode()
            plant += append_to([path], r"^\s*TEST(_F|_P)?\(", f"canary{index}")
        words = widen(run.words, self.valued, f"|{run.canary}")
        folder = next((after for word, after in pairwise(words) if word == "--test-dir"), ".")
        script = f"""{plant}cmake --build {shlex.quote(folder)} --parallel "$(nproc)" || exit
{command_line([*words, "--show-only=json-v1"])} > {EXCHANGE}/listing
{command_line([*words, "--output-junit", f"{EXCHANGE}/ctest.xml"])}
cd {EXCHANGE}; shopt -s nullglob
for file in listing ctest.xml gtest/*.xml; do
  printf '%s\\0' "$file"; cat "$file"; printf '\\0'
done > {REPORT}"""
        return Launch(script, {"GTEST_OUTPUT": f"xml:{EXCHANGE}/gtest/", "CTEST_PARALLEL_LEVEL": "1"}, files)

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        if not data:
            return Report(build_errors(outcome.output))
        parts = data.split(b"\0")
        written = dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=False))
        commands = {
            test["name"]: test.get("command") or [""] for test in json.loads(written.pop("listing"))["tests"]
        }
        entries = list(junit.cases(written.pop("ctest.xml")))
        by_program: defaultdict[str, list[Record]] = defaultdict(list)
        for name, document in written.items():
            program = re.sub(r"(_\d+)?$", "", PurePosixPath(name).stem)
            for stem in {program, PurePosixPath(name).stem}:
                by_program[stem] += [_gtest(case) for case in junit.cases(document) if case.get("name")]
        records = []
        for entry in entries:
            name = entry.get("name", "")
            program, *arguments = commands[name]
            only = [
                a.partition("=")[2] for a in arguments if a.startswith("--gtest_filter=") and "*" not in a
            ]
            found = [
                r for r in by_program[PurePosixPath(program).name] if not only or r.id in only[0].split(":")
            ]
            records += [record.model_copy(update={"aliases": [name]}) for record in found]
            # A GoogleTest that left no report has crashed or quit, and has not passed.
            if not found and not (only and junit.status_of(entry) == "passed"):
                records.append(_plain(entry))
        return Report(records, True, run.canary)

    def of_test(self, test_id: str) -> list[str]:
        return ["-R", f"^{re.sub(r'[^A-Za-z0-9_]', '.', test_id)}$"]


def _gtest(case: Element) -> Record:
    record = Record(id=f"{case.get('classname')}.{case.get('name')}", status=junit.status_of(case))
    if record.status == "failed":
        message = "\n".join(failure.get("message", "") for failure in case.iter("failure"))
        for pattern, replacement in _EXPRESSIONS:
            message = re.sub(pattern, replacement, message)
        record.failure = Failure(message=message)
        record.status = "error" if _OUTSIDE_THE_BODY.search(message) else "failed"
    return record


def _plain(entry: Element) -> Record:
    """Makes the record of a program whose exit code is its result."""
    record = Record(id=entry.get("name", ""), status=junit.status_of(entry))
    if record.status == "failed":
        output = re.sub(r"Assertion `.*' failed", "Assertion failed", entry.findtext("system-out", ""))
        said = "the test's process died" if "[ RUN      ]" in output else output[-2000:]
        record.failure = Failure(message=said)
    return record
