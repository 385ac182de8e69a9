"""Who may call an API: whoever has its token, over TLS. On loopback both default to the user's own."""

import contextlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc

from execcritic.errors import InputError, OperationalError
from execcritic.reading import read_file
from execcritic.service.credentials import SERVER_NAME, Credentials
from execcritic.service.rpc import CHANNEL_OPTIONS
from execcritic.settings import Endpoint, Settings

MIN_TOKEN_CHARS = 16

_OPEN_TO_ALL = "/grpc.health.v1.Health/"


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def uses_tls(settings: Settings, address: str) -> bool:
    """Tells whether the settings give a server its TLS and token. Off loopback, it raises unless they do."""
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
    """Returns the token, without the newline that ends a secret saved by `echo`."""
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not (token.isascii() and token.isprintable()):
        raise InputError("the token travels in a header, so it must be one line of ASCII. Choose another.")
    return token


def same_secret(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def make_server(settings: Settings) -> tuple[grpc.aio.Server, int]:
    """Returns a server that is bound to `listen` and asks for the token, and the port that it got."""
    if configured := uses_tls(settings, settings.listen):
        token, pair = token_of(settings), (_read(settings.tls.key_file), _read(settings.tls.cert_file))
    else:
        own = Credentials(settings.home)
        token, pair = own.token, (own.key, own.certificate)
    server = grpc.aio.server(
        interceptors=[_TokenCheck(token)], options=[*CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)]
    )
    try:
        return server, server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        pem = ", and check that the certificate and its key are a pair in PEM" if configured else ""
        raise OperationalError(f"cannot listen on {settings.listen}. Choose a free port{pem}.") from None


def open_channel(address: str, settings: Settings) -> grpc.aio.Channel:
    """Connects to a server that the user named."""
    tls = settings.tls
    if not settings.token and not tls.ca_file and is_loopback(address):
        return open_own_channel(address, settings.home)
    return _channel(address, _read(tls.ca_file) if tls.ca_file else None, token_of(settings), tls.server_name)


def open_own_channel(address: str, home: Path) -> grpc.aio.Channel:
    """Connects to a service under this `home`. Whoever else has taken its port is sent nothing."""
    own = Credentials(home)
    return _channel(address, own.certificate, own.token, SERVER_NAME)


def _channel(address: str, trusted: bytes | None, token: str, server_name: str | None) -> grpc.aio.Channel:
    credentials, options = grpc.ssl_channel_credentials(trusted), list[tuple[str, Any]](CHANNEL_OPTIONS)
    if token:
        credentials = grpc.composite_channel_credentials(
            credentials, grpc.access_token_call_credentials(token)
        )
    options += [("grpc.ssl_target_name_override", server_name)] if server_name else []
    return grpc.aio.secure_channel(address, credentials, options)


def model_key(endpoint: Endpoint, home: Path) -> str:
    """Gives an endpoint's key. On loopback it defaults to the one that `serve model` would ask for."""
    if endpoint.api_key:
        return endpoint.api_key.get_secret_value()
    if endpoint.url and is_loopback(f"{urlsplit(endpoint.url).hostname}:0"):
        return Credentials(home).model_key(endpoint.url)
    return ""


def as_error(error: grpc.aio.AioRpcError, who: str) -> InputError | OperationalError:
    """Turns a failed call into the error to report. `who` names the server."""
    codes = grpc.StatusCode
    if error.code() == codes.UNIMPLEMENTED:
        return OperationalError(
            f"{who} is of an earlier version, which lacks this call. Upgrade it; "
            "for a local stack, run `execcritic down` and `execcritic up`."
        )
    callers = (codes.INVALID_ARGUMENT, codes.UNAUTHENTICATED, codes.NOT_FOUND, codes.ALREADY_EXISTS)
    return (InputError if error.code() in callers else OperationalError)(f"{who} answered: {error.details()}")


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
        return read_file(path.expanduser())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the `tls` settings.") from None
