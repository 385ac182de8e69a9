"""The library's `run`, `grade` and `report`, which programs also import from here."""

from execcritic.client.api import grade, run
from execcritic.client.reading import report

__all__ = ["grade", "report", "run"]
