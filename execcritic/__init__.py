"""ExecCritic: one agent writes a regression test, a harness freezes it, and another agent fixes the source.

These names are the public API, and `docs/reference/python-api.md` has examples. Each is imported when it is
first used, so that a service loads only what it needs. The library prints nothing: it logs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from execcritic.analysis.figures import Comparison, Report
    from execcritic.client.api import (
        cancel,
        cancel_async,
        fetch,
        fetch_async,
        fix,
        fix_async,
        grade,
        grade_async,
        list_runs,
        list_runs_async,
        run,
        run_async,
        status,
        status_async,
    )
    from execcritic.client.fix import FixResult
    from execcritic.client.progress import Progress
    from execcritic.client.reading import export_async, report, report_async
    from execcritic.client.train import TrainingResult, TrainingStep, train, train_async
    from execcritic.errors import InputError, OperationalError
    from execcritic.formats.export import Exported, export
    from execcritic.inputs.issues import Issue
    from execcritic.logs import Episode, Log, Step, find_logs
    from execcritic.logs.rewards import RewardGroup
    from execcritic.protocol.results import Result
    from execcritic.protocol.rewards import RewardSettings
    from execcritic.settings import Settings, load_settings
    from execcritic.v1.runs_pb2 import RunStatus

__all__ = [
    "Comparison",
    "Episode",
    "Exported",
    "FixResult",
    "InputError",
    "Issue",
    "Log",
    "OperationalError",
    "Progress",
    "Report",
    "Result",
    "RewardGroup",
    "RewardSettings",
    "RunStatus",
    "Settings",
    "Step",
    "TrainingResult",
    "TrainingStep",
    "cancel",
    "cancel_async",
    "export",
    "export_async",
    "fetch",
    "fetch_async",
    "find_logs",
    "fix",
    "fix_async",
    "grade",
    "grade_async",
    "list_runs",
    "list_runs_async",
    "load_settings",
    "report",
    "report_async",
    "run",
    "run_async",
    "status",
    "status_async",
    "train",
    "train_async",
]

_MODULES = {
    "analysis.figures": "Comparison Report",
    "client.api": "cancel cancel_async fetch fetch_async fix fix_async grade grade_async "
    "list_runs list_runs_async run run_async status status_async",
    "client.fix": "FixResult",
    "client.progress": "Progress",
    "client.reading": "export_async report report_async",
    "formats.export": "Exported export",
    "logs.rewards": "RewardGroup",
    "client.train": "TrainingResult TrainingStep train train_async",
    "errors": "InputError OperationalError",
    "inputs.issues": "Issue",
    "logs": "Episode Log Step find_logs",
    "protocol.results": "Result",
    "protocol.rewards": "RewardSettings",
    "settings": "Settings load_settings",
    "v1.runs_pb2": "RunStatus",
}


if not TYPE_CHECKING:  # A type checker would take any name for one of ours.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
