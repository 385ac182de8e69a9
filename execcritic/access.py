"""Who may call an API: anyone on loopback, or beyond it whoever has the token, over TLS."""

import contextlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from execcritic.errors import InputError, OperationalError
from execcritic.rpc import CHANNEL_OPTIONS
from execcritic.settings import Settings

MIN_TOKEN_CHARS = 16

_OPEN_TO_ALL = "/grpc.health.v1.Health/"


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def is_guarded(settings: Settings, address: str) -> bool:
    """Whether a server there uses TLS and the token. Raises InputError if it must and cannot."""
    given = {
        "tls.cert_file": settings.tls.cert_file,
        "tls.key_file": settings.tls.key_file,
        "token": settings.token,
    }
    missing = [name for name, value in given.items() if not value]
    if len(missing) == len(given) and is_loopback(address):
        return False
    if missing:
        raise InputError(
            f"cannot listen on {address} without {' and '.join(missing)}. "
            "Set all of tls.cert_file, tls.key_file and token, or none of them and use 127.0.0.1:PORT."
        )
    if len(token_of(settings)) < MIN_TOKEN_CHARS:
        raise InputError(f"the token is too easy to guess. Give it {MIN_TOKEN_CHARS} characters or more.")
    return True


def token_of(settings: Settings) -> str:
    """A secret that was saved by `echo` ends in a newline."""
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token travels in a header, so it must be one line of ASCII. Choose another.")
    return token


def same_secret(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def make_server(settings: Settings) -> tuple[grpc.aio.Server, int]:
    """Bound to `listen`, with the port that it got."""
    guarded = is_guarded(settings, settings.listen)
    server = grpc.aio.server(
        interceptors=[_TokenCheck(token_of(settings))] if guarded else [],
        options=[*CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
    )
    try:
        if not guarded:
            return server, server.add_insecure_port(settings.listen)
        pair = (_read(settings.tls.key_file), _read(settings.tls.cert_file))
        return server, server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        pem = ", and check that the certificate and its key are a pair in PEM" if guarded else ""
        raise OperationalError(f"cannot listen on {settings.listen}. Choose a free port{pem}.") from None


def open_channel(address: str, settings: Settings | None = None) -> grpc.aio.Channel:
    """Without settings, to a stack of our own on loopback. A token is sent only over TLS."""
    if not settings or (not settings.token and not settings.tls.ca_file and is_loopback(address)):
        return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
    tls, options = settings.tls, list[tuple[str, Any]](CHANNEL_OPTIONS)
    credentials = grpc.ssl_channel_credentials(_read(tls.ca_file) if tls.ca_file else None)
    if token := token_of(settings):
        credentials = grpc.composite_channel_credentials(
            credentials, grpc.access_token_call_credentials(token)
        )
    options += [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
    return grpc.aio.secure_channel(address, credentials, options)


def as_error(error: grpc.aio.AioRpcError, who: str) -> InputError | OperationalError:
    ours = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.NOT_FOUND)
    return (InputError if error.code() in ours else OperationalError)(f"{who} answered: {error.details()}")


class _TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._wanted = f"Bearer {token}"

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], details: Any
    ) -> Any:
        given = dict(details.invocation_metadata).get("authorization", "")
        if details.method.startswith(_OPEN_TO_ALL) or same_secret(given, self._wanted):
            return await continuation(details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED, "the token is wrong or missing. Set EXECCRITIC_TOKEN."
    )


def _read(path: Path | None) -> bytes:
    assert path
    try:
        return path.expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the `tls` settings.") from None
