"""A service's plain HTTP port, for probes and for Prometheus. It shows counts and nothing else."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Iterator

from execcritic.errors import InputError, OperationalError

STUCK_SECONDS = 60


class Health:
    def __init__(self) -> None:
        self.ready = False
        self._beaten_at: float | None = None

    @property
    def alive(self) -> bool:
        """Tells whether the event loop still turns. A service that waits for Kafka is alive."""
        return self._beaten_at is None or time.monotonic() - self._beaten_at < STUCK_SECONDS

    async def beat(self) -> None:
        while True:
            self._beaten_at = time.monotonic()
            await asyncio.sleep(1)


@contextlib.contextmanager
def serve_probes(health: Health, address: str) -> Iterator[None]:
    """Answers on a thread of its own, so that it can say when the event loop is stuck."""
    from http.server import ThreadingHTTPServer

    from prometheus_client import MetricsHandler

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, probes = self.path.partition("?")[0], {"/healthz": health.alive, "/readyz": health.ready}
            if path == "/metrics":
                super().do_GET()
            else:
                self.send_response(404 if path not in probes else 200 if probes[path] else 503)
                self.end_headers()

    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"metrics_listen is {address!r}. Give HOST:PORT, such as 0.0.0.0:9464.")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except OSError as error:
        raise OperationalError(f"cannot listen on {address}: {error.strerror}. Choose a free port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
