"""Submitting runs from Python. Each call does what its command does. `docs/api.md` has examples."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from execcritic.analysis.report import report_on
from execcritic.client import plans
from execcritic.client.run import run_jobs
from execcritic.inputs.tasks import read_tasks
from execcritic.logs import Log
from execcritic.protocol.names import Role
from execcritic.settings import Settings, load_settings

File = str | os.PathLike[str]


def run(
    tasks: File,
    out: File,
    settings: Settings | None = None,
    *,
    ids: Collection[str] = (),
    tests: File | None = None,
    patches: File | None = None,
    candidates: File | None = None,
    samples: int = 1,
    role: Role | None = None,
    detach: bool = False,
) -> Log:
    """Raises InputError or OperationalError. A masked episode is no error: its result says why."""
    settings, rows = settings or load_settings(), read_tasks(Path(tasks), frozenset(ids))
    source = os.fspath(tests) if tests else None
    jobs = plans.plan_run(rows, settings, source, _path(patches), _path(candidates), samples, role)
    run_jobs(jobs, Path(out), settings, detach)
    return Log(out)


def grade(
    tasks: File,
    out: File,
    settings: Settings | None = None,
    *,
    ids: Collection[str] = (),
    patches: File | None = None,
    tests: File | None = None,
    candidates: File | None = None,
    detach: bool = False,
) -> Log:
    settings, rows = settings or load_settings(), read_tasks(Path(tasks), frozenset(ids))
    given = os.fspath(patches) if patches else None
    run_jobs(
        plans.plan_grade(rows, settings, given, _path(tests), _path(candidates)), Path(out), settings, detach
    )
    return Log(out)


def report(*logs: File, settings: Settings | None = None) -> dict[str, Any]:
    """What `report --json` prints."""
    return report_on([Path(log) for log in logs], settings or load_settings())


def _path(file: File | None) -> Path | None:
    return Path(file) if file else None
