"""The loop that every service runs for an episode: fold what has arrived, and do what is now due."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterable
from typing import Generic, Self, TypeVar

from execcritic.bus.inbox import Inbox

Key = TypeVar("Key", bound=Hashable)


class Steps(Generic[Key]):
    """Keeps one task for each step that is due. A step stays due until its event is read back from the
    log, so state never runs ahead of what others can see, and work that lost a race is cancelled."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *unused: object) -> None:
        await self._cancel(list(self._tasks))

    async def advance(self, due: Iterable[Key], make: Callable[[Key], Coroutine[None, None, None]]) -> None:
        """Returns when an event has arrived or a step has finished. Raises what a step raised."""
        due = list(due)
        await self._cancel([key for key in self._tasks if key not in due])
        for key in due:
            if key not in self._tasks and not self._inbox.load.draining:
                self._tasks[key] = asyncio.create_task(self._step(key, make))
        for task in self._tasks.values():
            if task.done():
                task.result()
        arrival = asyncio.create_task(self._inbox.filled())
        try:
            running = [task for task in self._tasks.values() if not task.done()]
            await asyncio.wait([arrival, *running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            arrival.cancel()

    async def _step(self, key: Key, make: Callable[[Key], Coroutine[None, None, None]]) -> None:
        self._inbox.load.steps += 1
        try:
            await make(key)
        finally:
            self._inbox.load.steps -= 1

    async def _cancel(self, keys: list[Key]) -> None:
        tasks = [self._tasks.pop(key) for key in keys]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
