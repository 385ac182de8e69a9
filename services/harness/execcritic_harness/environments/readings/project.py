"""A project's files as inference reads them, and what it makes of them."""

import contextlib
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.files import read_plain

MAX_WORKFLOWS = 50
MAX_CI_COMMANDS = 2000

_RUNS_TESTS = re.compile(r"test|\b(unit|tox|nox|rspec|phpunit|jest|mocha|ava|karma)\b", re.IGNORECASE)
_EXPRESSION = re.compile(r"\$\{\{[^{}]*\}\}")


class Reading(NamedTuple):
    """One way to install a project. What it leaves empty is the usual."""

    install: str
    version: str = ""
    """Of its language, as one version or a range."""
    test_command: str = ""
    bare: bool = False
    """Whether the runner is called without Bundler."""


@dataclass(frozen=True)
class Project:
    repo: Path
    date: datetime | None = None
    """Of Base's commit, in UTC."""

    def has(self, path: str) -> bool:
        return (self.repo / path).is_file()

    def text(self, path: str | Path) -> str:
        """Returns a file's text. It is empty for one that is absent, huge or behind a link."""
        file = self.repo / path
        inside = file.parent.resolve().is_relative_to(self.repo.resolve())
        data = (read_plain(file, 1 << 20) if inside else None) or b""
        return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except tomllib.TOMLDecodeError as error:
            raise BuildError(f"the project's {path} is not valid TOML: {error}") from None

    def ci_arguments(self, *call: str) -> Iterator[list[str]]:
        """Yields what follows these words, in each command of the GitHub workflows' jobs that run tests."""
        for words in self._ci_commands:
            starts = (n for n in range(len(words)) if tuple(words[n : n + len(call)]) == call)
            yield from (words[start + len(call) :] for start in islice(starts, 1))

    def ci_matrix(self, *keys: str) -> Iterator[str]:
        """Yields the values that the matrices of those jobs list under these keys."""
        for _, strategy in self._ci_jobs():
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                listed = (strategy["matrix"].get(key) for key in keys)
                values = (value for some in listed if isinstance(some, list) for value in some[:100])
                yield from (str(value) for value in values if isinstance(value, str | int | float))

    @cached_property
    def _ci_commands(self) -> list[list[str]]:
        """Leaves out each word that only the workflow's run could expand."""
        found = []
        for line in islice(self._ci_lines(), MAX_CI_COMMANDS):
            with contextlib.suppress(ValueError):
                found.append([word for word in shlex.split(line[:2000], comments=True) if "$" not in word])
        return found

    def _ci_lines(self) -> Iterator[str]:
        for script, _ in self._ci_jobs():
            yield from re.split(r"\n|&&|;", _EXPRESSION.sub("$", script.replace("\\\n", " ")))

    def _ci_jobs(self) -> Iterator[tuple[str, Any]]:
        """Yields the script and the strategy of each job that runs tests."""
        for path in sorted(self.repo.glob(".github/workflows/*.y*ml"))[:MAX_WORKFLOWS]:
            with contextlib.suppress(yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError):
                for job in islice(yaml.safe_load(self.text(path))["jobs"].values(), 50):
                    script = "\n".join(step.get("run", "")[:10_000] for step in job.get("steps", ())[:100])
                    if _RUNS_TESTS.search(script):
                        yield script, job.get("strategy")
