"""JUnit XML, and the runner for any command that writes it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from execcritic.runners.catalog import CATALOG
from execcritic_harness.environments.toolchains import BUILT_IN, Toolchain
from execcritic_harness.languages.layouts import ANY
from execcritic_harness.runners.report import Failure, Record, Report, Status
from execcritic_harness.runners.runner import REPORT, BuiltIn, Invocation, Launch, build_errors, command_line
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Outcome

_PROBLEMS = ("failure", "error")


def collecting(command: str, pattern: str) -> str:
    """Returns shell that runs a command, and puts the matching files that it wrote in REPORT, each before a
    NUL.
    """
    return f"""touch {EXCHANGE}/began; sleep 0.02
{command}
status=$?
find {REPO} /tmp -type f -path '{pattern}' -cnewer {EXCHANGE}/began -exec grep -q '<testsuite' {{}} \\; \\
  -exec cat {{}} \\; -printf '\\0' > {REPORT}
exit $status"""


def parse(data: bytes) -> Element:
    if b"<!ENTITY" in data:
        raise ValueError("a report may define no entities")
    return ElementTree.fromstring(data.strip())


def cases(data: bytes) -> Iterator[Element]:
    for document in filter(bytes.strip, data.split(b"\0")):
        yield from parse(document).iter("testcase")


def problem_of(case: Element) -> Element | None:
    return next((child for child in case if child.tag in _PROBLEMS), None)


def status_of(case: Element) -> Status:
    if problem_of(case) is not None or case.get("status") in ("fail", "failed"):
        return "failed"
    ran = case.find("skipped") is None and case.get("status") not in ("notrun", "disabled", "skipped")
    return "passed" if ran else "skipped"


class AnyCommand(BuiltIn):
    profile = CATALOG["junit"]
    layout = ANY
    quiet_canary = True

    def toolchains(self, repo: Path) -> Sequence[Toolchain]:
        """Returns the toolchain of each manifest that is there, since any command may write JUnit XML."""
        return [toolchain for toolchain in BUILT_IN if (repo / toolchain.manifest).exists()]

    def launch(self, run: Invocation) -> Launch:
        return Launch(collecting(command_line(run.words), "*.xml"))

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        records = list(map(_record, cases(data)))
        # With no canary, the exit code is the only second witness.
        agrees = outcome.exit_code == 0 or any(record.failure for record in records)
        return Report(records or build_errors(outcome.output), bool(records) and agrees)


def _record(case: Element) -> Record:
    owner, name = case.get("classname", ""), case.get("name", "")
    aliases = [name, *(f"{owner}{joint}{name}" for joint in ("#", "::", " ", " > "))]
    record = Record(id=f"{owner}.{name}" if owner else name, aliases=aliases, status=status_of(case))
    if record.status == "failed":
        problem = problem_of(case)
        said = {} if problem is None else problem.attrib
        message = said.get("message") or ("" if problem is None else _message(problem.text or ""))
        record.failure = Failure(message=message, kinds=[said["type"]] if "type" in said else [])
        if message.startswith(("failed on setup", "failed on teardown", "collection failure")):
            record.status = "error"
    return record


def _message(trace: str) -> str:
    """Returns the text before the frames, which can quote the test. Mocha writes its message nowhere else."""
    before = re.split(r"(?m)^(?:\s+at |\s*File \"|Traceback |\S+:\d+)", trace)[0]
    said = re.sub(r"(?m)^[ >]*\d* *[|│].*\n?", "", before).strip()
    # The trace that follows a message starts with it again.
    return re.split(r"\n\w*Error[^:\n]*: " + re.escape(said.partition("\n")[0][:200]), said)[0].strip()
