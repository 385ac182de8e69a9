"""Lets turns into their sandboxes in the order in which they came.

A thousand turns that shared the cores would all end together, and late, and would come back together for
their next turn. In order, the first end at once, and the episodes spread out.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from execcritic.service import tracing

HOLD_SECONDS = 0.5


class FifoLimiter:
    def __init__(self, places: int, hold_seconds: float = HOLD_SECONDS) -> None:
        self._places = asyncio.Semaphore(places)
        self._hold_seconds = hold_seconds

    @contextlib.asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        """Waits for a place. Work that outlasts the hold gives it up, so slow commands keep no one out."""
        full = self._places.locked()
        with tracing.span("wait for a core", {tracing.TIME: "queue"}) if full else contextlib.nullcontext():
            await self._places.acquire()
        with contextlib.ExitStack() as place:
            place.callback(self._places.release)
            place.callback(asyncio.get_running_loop().call_later(self._hold_seconds, place.close).cancel)
            yield
