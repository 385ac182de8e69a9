"""A scripted OpenAI-compatible server that can keep thousands of calls waiting."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Self

from aiohttp import web

Json = dict[str, Any]
Script = Callable[[Json], Awaitable[Json | int | None]]
"""From a request to a completion, to an error's status, or to None for a cut connection."""


class ModelServer:
    def __init__(self, script: Script) -> None:
        self.script = script
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()
        return self

    def __exit__(self, *unused: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    async def _open(self) -> None:
        application = web.Application(client_max_size=1 << 30)
        application.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=4096).start()

    async def _answer(self, request: web.Request) -> web.Response:
        answer = await self.script(await request.json())
        if answer is None and request.transport:
            request.transport.abort()
        if isinstance(answer, dict):
            return web.json_response(answer)
        return web.json_response({"error": {"message": "busy"}}, status=answer or 500)
