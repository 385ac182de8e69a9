"""Does work once that every episode of a group asks for, often at the same moment."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

KEPT = 256

T = TypeVar("T")


class Memo:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}

    async def once(self, key: Hashable, work: Callable[[], Coroutine[None, None, T]]) -> T:
        """A failure goes to those who wait for it, and is not kept."""
        task: asyncio.Task[T] | None = self._tasks.pop(key, None)
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(work())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._tasks[key] = task
        if len(self._tasks) > KEPT:
            del self._tasks[next(iter(self._tasks))]
        return await asyncio.shield(task)
