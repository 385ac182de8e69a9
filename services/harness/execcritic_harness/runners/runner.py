"""What the harness needs to know of a test runner."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from execcritic_harness.languages.layouts import Layout
from execcritic_harness.runners.report import Failure, Record, Report
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Outcome

REPORT = f"{EXCHANGE}/report"

_DIAGNOSTIC = re.compile(r"(?m)^(?:\[ERROR\] )?(\S+\.\w+):\[?(\d{1,9})(?:[:,]\d+)?[\]:] *(\S.*)")
_LINKER = re.compile(r"(?m)(?:undefined reference to|multiple definition of) .*")


@dataclass(frozen=True)
class Invocation:
    """One execution, as planned outside the sandbox."""

    words: Sequence[str]
    test_files: Sequence[str]
    """What the test patch changes."""
    base: Path
    """The host's copy of Base."""
    canary: str
    """A random word in the name of each test that is added to the run and must fail."""
    key: str
    source: bytes = b""
    """The patch under test."""


@dataclass(frozen=True)
class Launch:
    script: str
    """It leaves its results in REPORT."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


class Runner(ABC):
    layout: Layout
    default_command = ""
    programs: Sequence[str] = ()
    """Other ways to call it, beside the task's own command."""
    flags = "(?!)"
    """A pattern for the options that a bundle may add."""
    valued: Sequence[str] = ()
    """Such options that take a value."""
    by_file = False
    """Whether a command must name test files, or tests within them."""
    compiles = False
    """Whether it builds what it tests."""
    quiet_canary = False
    """Whether the canary leaves no trace on the console."""

    @abstractmethod
    def launch(self, run: Invocation) -> Launch: ...

    @abstractmethod
    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        """May raise ValueError, LookupError, TypeError and their like for a report that makes no sense."""

    def of_files(self, paths: Sequence[str]) -> list[str]:
        """Arguments that run the tests in these files, and perhaps more."""
        return []

    def of_test(self, test_id: str) -> list[str]:
        """Arguments that run this test, and as few others as can be."""
        return []

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        """Arguments that run the tests that a data set lists, given its test patch's files."""
        return self.of_files(paths)

    def find(self, name: str, report: Report) -> Sequence[Record]:
        """The tests that a data set means by a name that is not one of theirs."""
        return ()

    def is_debris(self, name: str, gold: Report, exists: Callable[[str], bool]) -> bool:
        """Whether a listed name, which no test has on Gold, comes from a misread log."""
        return not re.search(r"[^\W\d]{2}", name)

    def selects(self, selector: str, test_id: str) -> bool:
        """Where the two cannot be compared, the report shows whether the test ran."""
        return True


def command_line(words: Sequence[str]) -> str:
    return f"env -- {shlex.join(words)}"


def append_to(paths: Sequence[str], holding: str, name: str) -> str:
    """Shell that appends a file in EXCHANGE to each of the paths that matches a pattern."""
    return "".join(
        f"grep -qsE {shlex.quote(holding)} {path} && cat {EXCHANGE}/{name} >> {path}\n"
        for path in (shlex.quote(f"./{path}") for path in paths)
    )


def widen(words: Sequence[str], options: Sequence[str], more: str) -> list[str]:
    """Adds to the value of each of these options, however it is spelt."""
    return [
        word + more if before in options or ("=" in word and word.partition("=")[0] in options) else word
        for before, word in zip(["", *words], words, strict=False)
    ]


def absolute(path: str) -> str:
    return path if path.startswith("/") else f"{REPO}/{path.removeprefix('./')}"


def build_errors(console: str) -> list[Record]:
    """A compiler's errors, without the lines of source that it quotes. They explain, and decide nothing."""
    found = {
        (message, absolute(path), int(line)): None
        for path, line, message in _DIAGNOSTIC.findall(console)
        if not message.startswith(("warning", "note", " ", "required from", "In "))
    }
    failures = [Failure(message=message, frames=[(path, line, "")]) for message, path, line in found]
    failures += [Failure(message=message) for message in dict.fromkeys(_LINKER.findall(console))]
    return [Record(kind="collection", failure=failure) for failure in failures[:10]]
