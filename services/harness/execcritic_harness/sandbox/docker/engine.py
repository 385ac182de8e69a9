"""The Docker Engine API, for one container at a time. Every call blocks, and fails as a SandboxError."""

import contextlib
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.types import LogConfig
from urllib3.exceptions import HTTPError

from execcritic.errors import DiskFullError, OperationalError
from execcritic.settings import SandboxSettings
from execcritic_harness.sandbox.interface import SandboxError

OWNER_LABEL = "execcritic.owner"
DEADLINE_FILE = "/run/seconds"
# A job may be silent for as long as it is allowed to run, and has a deadline of its own.
_SOCKET_SECONDS = 7 * 24 * 3600
_CONFLICT = 409


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (DockerException, HTTPError, OSError, tarfile.TarError) as error:
        if "no space left on device" in str(error):
            raise DiskFullError("Docker's images and containers") from None
        raise SandboxError(f"Docker failed: {str(error)[:500]}") from None


class DockerEngine:
    def __init__(self) -> None:
        try:
            self.api: Any = docker.from_env(timeout=_SOCKET_SECONDS, max_pool_size=256).api
        except DockerException as error:
            raise OperationalError(
                f"no sandbox: cannot reach Docker ({error}). Start it, or name its socket in DOCKER_HOST."
            ) from None

    @_translated()
    def inspect(self, image: str) -> dict[str, Any] | None:
        try:
            return dict(self.api.inspect_image(image))
        except ImageNotFound:
            return None

    @_translated()
    def pull(self, image: str) -> str:
        """Returns why it failed, or nothing. A failure can come in the body of a 200."""
        try:
            steps = self.api.pull(image, stream=True, decode=True)
            return next((str(step["error"]) for step in steps if "error" in step), "")
        except APIError as error:
            return str(error.explanation)

    @_translated()
    def remove_image(self, image: str) -> None:
        """Removes an image. One that is gone, or that a container still uses, is left."""
        with contextlib.suppress(APIError):
            self.api.remove_image(image)

    @_translated()
    def evict(self, owner: str) -> None:
        for found in self.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"}):
            Container(self, found["Id"]).remove()

    @_translated()
    def create(self, image: str, owner: str, limits: SandboxSettings, building: bool) -> "Container":
        """Creates a container.

        Its first process only waits, so a container stops by itself if the harness dies. Only a build has the
        network and Docker's usual capabilities.
        """
        host = self.api.create_host_config(
            network_mode="default" if building else "none",
            cap_drop=None if building else ["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=limits.memory_mb << 20,
            memswap_limit=limits.memory_mb << 20,
            # This counts threads too, so it is only a backstop.
            pids_limit=limits.processes * 8,
            shm_size=256 << 20,
            log_config=LogConfig(type="none"),
        )
        created = self.api.create_container(
            image,
            entrypoint=["/bin/sh", "-c", f'exec /bin/sleep "$(/bin/cat {DEADLINE_FILE})"'],
            user="0:0",
            working_dir="/",
            hostname="sandbox",
            labels={OWNER_LABEL: owner},
            healthcheck={"test": ["NONE"]},
            host_config=host,
            # The client's proxies can hold passwords.
            use_config_proxy=False,
        )
        return Container(self, created["Id"])


class Container:
    def __init__(self, engine: DockerEngine, name: str) -> None:
        self._api = engine.api
        self._name = name

    @_translated()
    def put(self, folder: str, tar: bytes | IO[bytes]) -> None:
        self._api.put_archive(self._name, folder, tar)

    @_translated()
    def get(self, path: str, into: IO[bytes], limit: int) -> bool:
        """Writes a tar of the path. False if it is absent or over the limit."""
        try:
            pieces, _ = self._api.get_archive(self._name, path)
        except NotFound:
            self._api.inspect_container(self._name)  # The same status means that the container is gone.
            return False
        with contextlib.closing(pieces):
            for piece in pieces:
                if into.write(piece) and into.tell() > limit:
                    return False
        into.seek(0)
        return True

    def read_plain(self, path: str, limit: int) -> bytes | None:
        if not self.get(path, buffer := io.BytesIO(), limit + (1 << 16)):
            return None
        with _translated(), tarfile.open(fileobj=buffer, mode="r:") as tar:
            member = tar.next()
            file = tar.extractfile(member) if member and member.isreg() and member.size <= limit else None
            return file.read() if file else None

    @_translated()
    def start(self) -> None:
        self._api.start(self._name)

    @_translated()
    def prepare(self, argv: Sequence[str], user: str, env: Mapping[str, str]) -> str:
        """Returns the id of a command that is ready to run in it."""
        return str(self._api.exec_create(self._name, list(argv), user=user, environment=dict(env))["Id"])

    def output(self, command: str) -> Iterator[bytes]:
        """Starts a command, and yields its output.

        The client's `exec_start` reads the bare socket, and loses what came with the reply's head. Asked for
        no upgrade, the engine sends the same frames as an ordinary body.
        """
        url = f"{self._api.base_url}/v{self._api.api_version}/exec/{command}/start"
        attached = {"Detach": False, "Tty": False}
        with _translated(), self._api.post(url, json=attached, stream=True, timeout=_SOCKET_SECONDS) as reply:
            if not reply.ok:
                raise DockerException(reply.text)
            while header := reply.raw.read(8):
                yield reply.raw.read(int.from_bytes(header[4:]))

    @_translated()
    def exit_code(self, command: str) -> int | None:
        """Returns a command's exit code, or None while it runs."""
        state = self._api.exec_inspect(command)
        if not (state["Running"] or state["Pid"]) and state["ExitCode"] in (None, 126, 127, 128):
            raise SandboxError("Docker could not start bash in the container. The image must hold /bin/bash.")
        return None if state["Running"] else int(state["ExitCode"])

    @_translated()
    def state(self) -> dict[str, Any]:
        return dict(self._api.inspect_container(self._name)["State"])

    @_translated()
    def processes(self) -> int:
        try:
            return len(self._api.top(self._name)["Processes"] or ())
        except APIError:
            return 0  # It has just stopped.

    @_translated()
    def disk_bytes(self) -> int:
        listed = self._api.containers(all=True, size=True, filters={"id": self._name})
        return sum(found.get("SizeRw", 0) for found in listed)

    @_translated()
    def stop(self) -> None:
        """Ends every process in it. Its files stay."""
        try:
            self._api.kill(self._name)
        except APIError as error:
            if error.status_code != _CONFLICT:
                raise
        self._api.wait(self._name)

    @_translated()
    def commit(self, repository: str, tag: str) -> str:
        return str(self._api.commit(self._name, repository, tag, conf={"Labels": {OWNER_LABEL: ""}})["Id"])

    @_translated()
    def remove(self) -> None:
        with contextlib.suppress(NotFound):
            self._api.remove_container(self._name, v=True, force=True)
