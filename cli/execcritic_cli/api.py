"""The library's `run`, `grade` and `report`, under the name that programs import them by."""

from execcritic.client.api import grade, report, run

__all__ = ["grade", "report", "run"]
