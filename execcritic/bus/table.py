"""The topics that are read whole: tasks and answers by their hash, and the newest policy of each job."""

import asyncio

from execcritic.bus.tail import tail
from execcritic.errors import OperationalError
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event


class Table:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._rows: dict[str, Event] = {}
        self._caught_up = False
        self._changed = asyncio.Condition()

    def __contains__(self, key: str) -> bool:
        return key in self._rows

    async def follow(self) -> None:
        async for batch in tail(self._settings, [self._topic], {}):
            async with self._changed:
                for event in batch.events:
                    if job := event.policy_published.job:
                        self._rows[job] = event
                    else:
                        self._rows.setdefault(
                            event.task_registered.sha256 or event.answers_registered.sha256, event
                        )
                self._caught_up = batch.caught_up
                self._changed.notify_all()

    async def get(self, key: str) -> Event:
        """A row is written before anything names it, but may be read a little later."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._caught_up or key in self._rows)
            try:
                await asyncio.wait_for(self._changed.wait_for(lambda: key in self._rows), 30)
            except TimeoutError:
                raise OperationalError(f"{key} is not in `{self._topic}`. Register it first.") from None
        return self._rows[key]
