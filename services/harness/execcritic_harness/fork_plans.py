"""Whether a fork server can make a run, given what the run changes and what the server has met."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from execcritic_harness import openings, patches
from execcritic_harness.runners.runner import Run, Runner, Split
from execcritic_harness.sandbox.interface import Image, Job

# Native code can read a file unseen, and a runner can ask after these names unseen.
_MAY_CHANGE = re.compile(r".*\.(py|md|rst|txt)")
_NEVER_NEW = re.compile(r"conftest\.py|__init__\.py|.*\.(ini|cfg|pth|pyc|so)|(pyproject|\.?pytest)\.toml")


class Trail(BaseModel):
    """What a server has learnt of the repository. Paths count from its root."""

    imported: list[str]
    read: frozenset[str]
    asked: frozenset[str]
    """Whether these exist."""
    listed: frozenset[str]
    loaded: frozenset[str] = frozenset()
    """The names of all its modules."""

    def is_outdated_by(self, path: str, base: Path, is_test: bool) -> bool:
        """Leaves aside that it may have been imported."""
        file = PurePosixPath(path)
        new = [part for part in (file, *file.parents) if not os.path.lexists(base / part)]
        if path in self.read or any(str(part) in self.asked for part in new):
            return True
        # Runners list the folders of tests as they start, but look for the tests themselves later.
        return bool(new) and str(new[-1].parent) in self.listed and not (is_test and new == [file])


@dataclass(frozen=True)
class Plan:
    image: Image
    runner: Runner
    run: Run
    split: Split
    changes: Mapping[str, patches.File]

    def swaps(self, trail: Trail) -> list[str] | None:
        """The changed modules that the server has imported. None if no fork can make up for a change."""
        tests = self.runner.of_files
        if any(trail.is_outdated_by(path, self.image.repo, bool(tests([path]))) for path in self.changes):
            return None
        swaps = [path for path in trail.imported if path in self.changes]
        # The asserts of a bundle's files are rewritten as they are imported.
        return None if set(swaps) & set(self.run.test_files) else swaps

    def imports(self, trail: Trail) -> tuple[str, ...]:
        """What the runner is sure to import next, because its one test file opens with it."""
        base, selectors = self.image.repo, self.split.selectors
        for path in self.changes.keys() & self.run.test_files:
            if all(self.runner.goes_straight_to(selector, path) for selector in selectors):
                above = {str(folder / "__init__.py") for folder in PurePosixPath(path).parents}
                first = (one for one in above.difference(trail.imported) if os.path.isfile(base / one))
                if not any(one in self.changes or os.path.getsize(base / one) for one in first):
                    return openings.packages_ahead(self.changes[path].content, base, trail.loaded)
        return ()

    def job(self, swaps: Sequence[str], seconds: float) -> Job:
        notes = {"selectors": self.split.selectors, "swaps": swaps}
        files = self.runner.launch(replace(self.run, notes=notes)).files
        bases = {f"base{number}": (self.image.repo / path).read_bytes() for number, path in enumerate(swaps)}
        return Job("", seconds, {}, {**files, **bases}, ("report",))


def plan_for(image: Image, runner: Runner, run: Run, applied: Sequence[bytes]) -> Plan | None:
    split = None if (image.folder / "caches").exists() else runner.split(run)
    changes = patches.written(b"".join(applied), image.repo) if split else None
    if not split or changes is None:
        return None
    for path in map(PurePosixPath, changes):
        exists = os.path.lexists(image.repo / path)
        safe = _MAY_CHANGE.fullmatch(path.name) if exists else not _NEVER_NEW.fullmatch(path.name)
        if not safe or "-info/" in str(path):
            return None
    return Plan(image, runner, run, split, changes)
