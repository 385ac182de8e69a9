"""What gRPC clients and servers must agree on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MAX_MESSAGE_BYTES = 160 << 20

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
)

MAX_BASE_BYTES = 1 << 30

CALLS_AT_ONCE = 64


async def call_each(method: Callable[[T], Awaitable[object]], requests: Sequence[T]) -> None:
    """Calls `method` with each request, many at once. If one fails, none is under way when this raises.

    A busy service gathers events before it writes, so calls made in turn would each wait for a write.
    """
    for start in range(0, len(requests), CALLS_AT_ONCE):
        calls = map(method, requests[start : start + CALLS_AT_ONCE])
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
