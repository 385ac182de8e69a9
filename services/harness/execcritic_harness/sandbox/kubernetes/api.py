"""One namespace of the Kubernetes API. Every call fails as a SandboxError.

The official client reads the kubeconfig. Its generated API takes seconds to import, and its `exec` ignores a
kubeconfig's server name and proxy, so the few requests that we need are made with aiohttp.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

import aiohttp
import yaml  # type: ignore[import-untyped]
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import ConfigException, load_kube_config

from execcritic.errors import InputError
from execcritic.settings.kubernetes import PodSettings
from execcritic_harness.sandbox.interface import SandboxError

REQUEST_SECONDS = 70
NOT_FOUND, CONFLICT, TOO_MANY = 404, 409, 429

_GROUPS = {"pods": "api/v1", "leases": "apis/coordination.k8s.io/v1"}

Json = dict[str, Any]


class RefusedError(SandboxError):
    def __init__(self, status: int, body: str) -> None:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            body = json.loads(body)["message"]
        super().__init__(f"Kubernetes answered {status}: {body[:500]}")
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in (CONFLICT, TOO_MANY) or self.status >= 500 or "exceeded quota" in str(self)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientResponseError as error:
        # Its own text would show the request's headers.
        raise RefusedError(error.status, error.message) from None
    except (aiohttp.ClientError, ConnectionError, TimeoutError, json.JSONDecodeError) as error:
        raise SandboxError(f"cannot reach Kubernetes: {error or 'it did not answer in time'}") from None


class KubernetesApi:
    def __init__(self, settings: PodSettings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), read_bufsize=1 << 20)
        self._host = ""
        self._trust: tuple[object, ...] = ()
        self._options: dict[str, Any] = {}

    async def aclose(self) -> None:
        await self._session.close()

    async def log_in(self) -> None:
        """Reads the credentials. It is called again from time to time, because tokens are rotated."""
        if not (file := self._settings.kubeconfig):
            raise InputError(
                "the Kubernetes sandbox needs a kubeconfig. "
                "Name one in EXECCRITIC_SANDBOX__KUBERNETES__KUBECONFIG, such as ~/.kube/config."
            )
        given: Any = Configuration()
        try:
            await load_kube_config(  # type: ignore[no-untyped-call]
                str(file.expanduser()), self._settings.context, given, persist_config=False
            )
            # Connections are pooled by their TLS context, so it is kept for as long as it is right.
            if (trust := (given.ssl_ca_cert, given.cert_file, given.verify_ssl)) != self._trust:
                self._options["ssl"], self._trust = RESTClientObject(given).ssl_context, trust
        except (ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
            # A parser's message quotes the file, which holds credentials.
            cause = error if isinstance(error, ConfigException | OSError) else "it is not a kubeconfig"
            raise InputError(f"cannot use the kubeconfig {file}: {cause}. Check it with kubectl.") from None
        self._host, token = given.host, given.api_key.get("BearerToken", "").strip()
        self._options |= {"server_hostname": given.tls_server_name, "proxy": given.proxy}
        self._options["headers"] = {"Authorization": token} if token else {}

    async def request(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS)
        async with self._sent(method, path, query, json=body, timeout=timeout) as response:
            return dict(json.loads(await response.read()))

    async def delete(self, path: str, **query: str) -> None:
        try:
            await self.request("DELETE", path, None, **query)
        except RefusedError as error:
            if error.status != NOT_FOUND:
                raise

    @contextlib.asynccontextmanager
    async def watch(self, pod: str) -> AsyncIterator[AsyncIterator[Json]]:
        """Yields the pod as it is, and then each change, until the server ends the watch."""
        query = {"watch": "true", "fieldSelector": f"metadata.name={pod}", "timeoutSeconds": "30"}
        timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS)
        async with self._sent("GET", "pods", query, timeout=timeout) as response:
            yield (json.loads(line) async for line in response.content)

    @contextlib.asynccontextmanager
    async def execute(self, pod: str, argv: Sequence[str]) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Starts a command in a pod, over a WebSocket.

        A message's first byte is its channel: input, output, errors, and the command's status.
        """
        query = [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query += [("container", "sandbox"), *(("command", word) for word in argv)]
        with _translated():
            async with self._session.ws_connect(
                self._url(f"pods/{pod}/exec"),
                params=query,
                protocols=["v4.channel.k8s.io"],
                heartbeat=60,
                **self._options,
            ) as socket:
                yield socket

    @contextlib.asynccontextmanager
    async def _sent(
        self, method: str, path: str, query: Mapping[str, str], **more: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with _translated():
            async with self._session.request(
                method, self._url(path), params=query, **self._options, **more
            ) as response:
                if not response.ok:
                    raise RefusedError(response.status, await response.text(errors="replace"))
                yield response

    def _url(self, path: str) -> str:
        return f"{self._host}/{_GROUPS[path.partition('/')[0]]}/namespaces/{self._settings.namespace}/{path}"
