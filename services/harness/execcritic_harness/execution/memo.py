"""Does work once that every episode of a group asks for, often at the same moment."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

KEPT = 256

T = TypeVar("T")


class Memo:
    def __init__(self, size: int = KEPT) -> None:
        self._size = size
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._waiting = Counter[asyncio.Task[Any]]()

    async def once(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[None, None, T]],
        keep: Callable[[T], bool] = lambda result: True,
    ) -> T:
        """Runs the work once for a key, and gives every caller its result.

        A failure goes to those who wait for it, and is not kept. Work that no one waits for is stopped.
        """
        task: asyncio.Task[T] = self._tasks.pop(key) if key in self._tasks else asyncio.create_task(work())
        self._tasks[key] = task
        if len(self._tasks) > self._size:
            del self._tasks[next(iter(self._tasks))]
        self._waiting[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiting[task] -= 1
            if last := not self._waiting[task]:
                del self._waiting[task]
            abandoned = last and task.cancel()
            useless = task.done() and (task.cancelled() or task.exception() or not keep(task.result()))
            if (abandoned or useless) and self._tasks.get(key) is task:
                del self._tasks[key]
            if abandoned:
                await asyncio.gather(task, return_exceptions=True)
