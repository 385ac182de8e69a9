"""Makes a blocking call and an awaitable one of the same function.

Such a function first does what blocks, such as reading files, and then returns a coroutine for the rest.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, get_args

from execcritic.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

Work = Coroutine[Any, Any, T]


def blocking(prepare: Callable[P, Work[T]]) -> Callable[P, T]:
    @functools.wraps(prepare)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if _has_running_loop():
            name = prepare.__name__
            raise InputError(f"`{name}` blocks, and an event loop is running here. Await `{name}_async`.")
        return asyncio.run(prepare(*args, **kwargs))

    signature = inspect.signature(prepare)
    call.__dict__["__signature__"] = signature.replace(
        return_annotation=get_args(signature.return_annotation)[-1]
    )
    return call


def awaitable(call: Callable[P, T]) -> Callable[P, Work[T]]:
    """Takes what `blocking` made. The part that blocks runs in a thread."""
    prepare = inspect.unwrap(call)

    @functools.wraps(call)
    async def call_async(*args: P.args, **kwargs: P.kwargs) -> T:
        work: Work[T] = await asyncio.to_thread(prepare, *args, **kwargs)
        return await work

    call_async.__name__ = call_async.__qualname__ = f"{prepare.__name__}_async"
    return call_async


def in_thread(call: Callable[P, T]) -> Callable[P, Work[T]]:
    """Makes an awaitable of a function that only blocks."""

    @functools.wraps(call)
    async def call_async(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(call, *args, **kwargs)

    call_async.__name__ = call_async.__qualname__ = f"{call.__name__}_async"
    return call_async


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
