"""Lets a build on this machine read a private package index, without knowing its URL."""

import contextlib
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Sequence

import aiohttp
from aiohttp import web
from yarl import URL

from execcritic_harness.sandbox import online

_ASKED = ("Accept", "Range", "User-Agent")
_ANSWERED = ("Content-Type", "Content-Range", "Accept-Ranges")


@contextlib.asynccontextmanager
async def open_relay(indexes: Sequence[str]) -> AsyncIterator[dict[str, str]]:
    """Yields a URL on loopback for each index. Its random prefix keeps other users out."""
    trust = ssl.create_default_context()
    for file in online.certificates().values():
        trust.load_verify_locations(file)
    connector, timeout = (
        aiohttp.TCPConnector(ssl=trust),
        aiohttp.ClientTimeout(sock_connect=60, sock_read=600),
    )
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, trust_env=True) as session:
        app, relays = web.Application(), [_Relay(URL(index), session) for index in indexes]
        for relay in relays:
            app.router.add_get(f"{relay.prefix}/{{path:.*}}", relay.forward)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield {
                index: origin + relay.path(len(relay.parts))
                for index, relay in zip(indexes, relays, strict=True)
            }
        finally:
            await runner.cleanup()


class _Relay:
    """Each part of the index's path has a number in its place, so that relative links still resolve."""

    def __init__(self, index: URL, session: aiohttp.ClientSession) -> None:
        self.prefix = f"/{secrets.token_hex(16)}"
        self.parts = [part for part in index.raw_path.split("/") if part]
        self._index = index
        self._session = session
        nested = "".join(f'(/{re.escape(part)}(?=[/"])' for part in self.parts) + ")?" * len(self.parts)
        host = rf"{index.scheme}://(?:[^/\"@\s]*@)?{re.escape(index.host_port_subcomponent or '')}"
        self._link = re.compile(
            rf'(?:{host}|(?<=href=")|(?<="url":")|(?<="url": "))(?=/[^/]){nested}'.encode()
        )

    def path(self, depth: int) -> str:
        return self.prefix + "".join(f"/-{number}" for number in range(depth))

    async def forward(self, request: web.Request) -> web.StreamResponse:
        real = {(number, f"-{number}"): part for number, part in enumerate(self.parts)}
        path = "/".join(
            real.get(entry, entry[1]) for entry in enumerate(request.rel_url.raw_path.split("/")[2:])
        )
        url = self._index.with_path(f"/{path}", encoded=True).with_query(
            {**request.query, **self._index.query}
        )
        headers = {name: request.headers[name] for name in _ASKED if name in request.headers}
        try:
            async with self._session.request(request.method, url, headers=headers) as reply:
                return await self._answer(request, reply)
        except (aiohttp.ClientError, TimeoutError):
            return web.Response(status=502)

    async def _answer(self, request: web.Request, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        # An error's page can quote the path.
        if not reply.ok:
            return web.Response(status=reply.status)
        headers = {name: reply.headers[name] for name in _ANSWERED if name in reply.headers}
        if re.search("html|json", reply.content_type):

            def ours(link: re.Match[bytes]) -> bytes:
                return f"{request.url.origin()}{self.path(sum(map(bool, link.groups())))}".encode()

            return web.Response(body=self._link.sub(ours, await reply.read()), headers=headers)
        response = web.StreamResponse(status=reply.status, headers=headers)
        response.content_length = None if "Content-Encoding" in reply.headers else reply.content_length
        await response.prepare(request)
        async for piece in reply.content.iter_any():
            await response.write(piece)
        return response
