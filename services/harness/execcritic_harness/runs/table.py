"""The cluster's runs, as this replica has read them from the `runs` topic."""

from execcritic.bus.table import TableReader
from execcritic.runs.registry import RunRegistry
from execcritic.settings import KafkaSettings


class RunTable(TableReader):
    def __init__(self, settings: KafkaSettings) -> None:
        self.registry = RunRegistry()
        super().__init__(settings, "runs", self.registry.apply)
