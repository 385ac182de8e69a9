"""The calls that report on rollout logs and export them. They need no broker."""

import os
from pathlib import Path
from typing import Any

from execcritic.analysis.report import report_on
from execcritic.settings import Settings, load_settings


def report(*logs: str | os.PathLike[str], settings: Settings | None = None) -> dict[str, Any]:
    """Says whether the tests helped or harmed, as `report --json` does. Several logs are also compared."""
    return report_on([Path(log) for log in logs], settings or load_settings())
