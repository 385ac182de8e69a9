"""A runner's report, as read from outside. It came from a sandbox, so it may hold anything."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ValidationError

from execcritic_harness.runners.commands import dotted

Status = Literal["passed", "xfailed", "skipped", "failed", "error", "missing"]

_WORST_LAST: tuple[Status, ...] = ("passed", "xfailed", "skipped", "failed", "error", "missing")


class Failure(BaseModel):
    kinds: list[str]
    """The exception's class and its bases."""
    message: str
    frames: list[tuple[str, int, str]]
    """Path, line and function, outermost first."""


class Record(BaseModel):
    kind: Literal["test", "collection", "setup", "crash", "done"]
    id: str = ""
    aliases: list[str] = []
    status: Status = "missing"
    failure: Failure | None = None


class Report:
    def __init__(self, data: bytes) -> None:
        self.broken: list[Record] = []
        """Errors outside any test."""
        self.complete = False
        """The runner reached its end, and every line could be read."""
        self._tests: defaultdict[str, list[Record]] = defaultdict(list)
        self._aliases: defaultdict[str, list[Record]] = defaultdict(list)
        readable = True
        for line in data.splitlines():
            try:
                self._add(Record.model_validate_json(line))
            except ValidationError:
                readable = False
        self.complete &= readable

    def _add(self, record: Record) -> None:
        if record.kind == "done":
            self.complete = True
        elif record.kind != "test":
            self.broken.append(record)
        else:
            self._tests[record.id].append(record)
            # SWE-bench's lists cut a pytest id at its first space.
            for alias in {*record.aliases, record.id.partition(" ")[0]}:
                self._aliases[alias].append(record)

    @property
    def ids(self) -> list[str]:
        return list(self._tests)

    def records(self, name: str) -> Sequence[Record]:
        """For a test's id, or for a name that stands for several tests."""
        return self._tests.get(dotted(name.removeprefix("./"))) or self._aliases.get(name, ())

    def status(self, name: str) -> Status:
        """The worst that was reported under the name, so that a later line cannot undo a failure."""
        return max((r.status for r in self.records(name)), key=_WORST_LAST.index, default="missing")
