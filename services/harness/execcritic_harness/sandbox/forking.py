"""A fork server in a bubblewrap sandbox, seen from outside. `runners/inside/warm/` is the other end."""

import array
import asyncio
import contextlib
import os
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from execcritic.errors import require_space
from execcritic.settings import SandboxSettings
from execcritic_harness.patches import File
from execcritic_harness.sandbox import files
from execcritic_harness.sandbox.bubblewrap import Bubblewrap
from execcritic_harness.sandbox.interface import EXCHANGE, MAX_FETCH_BYTES, Image, Job, Outcome, SandboxError
from execcritic_harness.sandbox.output import Output
from execcritic_harness.sandbox.supervisor import first_limit

START_SECONDS = 60

_JOBS = "/run/jobs"
_READY = b"\0ready\0"
_CREDENTIALS = struct.Struct("iII")


class UnfitError(Exception):
    """The server has loaded a file that the job changes, and cannot make up for that. Nothing ran."""


class ForkServer:
    """Only Base's code runs in the server. A fork gets its sandbox before it reads anything of its job."""

    def __init__(self, sandbox: Bubblewrap, image: Image, limits: SandboxSettings) -> None:
        self._sandbox = sandbox
        self._image = image
        self._limits = limits
        self._resources = contextlib.ExitStack()
        self._said = b""

    def close(self) -> None:
        self._resources.close()

    async def start(self, job: Job) -> bytes:
        """Returns the server's account of what it has seen of the repository."""
        stack, overlay = self._resources, self._sandbox.workspace(self._image)
        stack.callback(files.remove, overlay.folder)
        self._jobs, exchange = overlay.folder / "jobs", overlay.folder / "io"
        self._jobs.mkdir()
        files.write(exchange, job.files)
        binds, uppers = overlay.layers()
        binds += ["--new-session", "--bind", str(exchange), EXCHANGE, "--bind", str(self._jobs), _JOBS]
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(self._control).setblocking(False)
        job = Job(job.script, job.seconds, {**job.env, "EXECCRITIC_CONTROL": str(theirs.fileno())})
        async with _pipe() as (console, writer):
            with contextlib.ExitStack() as passed, theirs, writer:
                argv, inherited = self._sandbox.command(passed, self._image, overlay.folder, binds, job, True)
                process = _spawn([*argv, "/bin/bash", "/run/command"], writer, [*inherited, theirs.fileno()])
            stack.callback(process.wait)
            stack.callback(process.kill)
            writable = [*uppers, overlay.folder / "tmp", overlay.folder / "home", exchange]
            await first_limit(self._await_ready(console), process.pid, job.seconds, self._limits, writable)
        if not self._said.endswith(_READY):
            raise SandboxError(self._said.decode(errors="replace").strip()[-300:] or "it did not start")
        self._said = self._said.removesuffix(_READY)
        return files.read_plain(exchange / "trail", MAX_FETCH_BYTES) or b""

    async def _await_ready(self, console: asyncio.StreamReader) -> str:
        while len(self._said) < 1 << 20 and not self._said.endswith(_READY):
            if not (data := await console.read(1 << 16)):
                break
            self._said += data
        return ""

    async def run(self, job: Job, changes: Mapping[str, File]) -> Outcome:
        """On a fresh Base with these files written. Only the job's files and its time are its own."""
        require_space(self._jobs)
        folder = Path(tempfile.mkdtemp(dir=self._jobs))
        writable = [folder / name for name in ("repo", "tmp", "home", "io")]
        try:
            await asyncio.to_thread(self._lay_out, folder, job, changes)
            started, output = time.monotonic(), Output()
            output.add(self._said)
            limit, told = await self._fork(folder.name, job.seconds, output, writable)
            seconds = time.monotonic() - started
            if told.startswith(b"unfit"):
                raise UnfitError
            if not told.startswith(b"running") or not (limit or told[7:]):
                raise SandboxError(f"a fork was lost or did not start: {output.text().strip()[-300:]}")
            if await asyncio.to_thread(files.disk_bytes, writable, unlock=True) > self._limits.disk_mb << 20:
                limit = "disk"
            found = {name: files.read_plain(folder / "io" / name, MAX_FETCH_BYTES) for name in job.fetch}
        finally:
            await asyncio.to_thread(files.remove, folder)
        if limit != "disk":
            require_space(self._jobs)
        fetched = {name: data for name, data in found.items() if data is not None}
        return Outcome(None if limit else int(told[7:]), limit, output.text(), seconds, fetched)

    def _lay_out(self, folder: Path, job: Job, changes: Mapping[str, File]) -> None:
        files.write(folder / "io", job.files)
        (folder / "work").mkdir()
        files.write(folder / "repo", {path: file.content for path, file in changes.items()})
        for path, file in changes.items():
            (folder / "repo" / path).chmod(file.mode)

    async def _fork(
        self, name: str, seconds: float, output: Output, writable: Sequence[Path]
    ) -> tuple[str, bytes]:
        """The limit that was met, and what the fork said of itself before and after the job ran."""
        status, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        status.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        status.setblocking(False)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(status)
            console, writer = await stack.enter_async_context(_pipe())
            with theirs, writer, _lost():
                attached = array.array("i", [writer.fileno(), theirs.fileno()])
                self._control.sendmsg([name.encode()], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, attached)])
            with _lost():
                await asyncio.wait_for(_readable(status.fileno()), START_SECONDS)
                _, ((_, _, sender),), _, _ = status.recvmsg(16, socket.CMSG_SPACE(_CREDENTIALS.size))
                pid = _CREDENTIALS.unpack(sender)[0]
                stack.callback(os.close, init := os.pidfd_open(pid))
                status.send(b"!")

            async def read() -> str:
                while data := await console.read(1 << 16):
                    output.add(data)
                    if output.size > self._limits.output_mb << 20:
                        return "output"
                return ""

            try:
                limit = await first_limit(read(), pid, seconds, self._limits, writable)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(init, signal.SIGKILL)
                # The first process ends only after every other.
                await _readable(init)
            output.add(await console.read())
            told = b""
            with contextlib.suppress(OSError):
                while data := status.recv(16):
                    told += data
            return limit, told


def _spawn(argv: Sequence[str], console: BinaryIO, inherited: Sequence[int]) -> subprocess.Popen[bytes]:
    """Not asyncio's, whose processes can be awaited only while its loop runs."""
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=console,
        stderr=console,
        pass_fds=inherited,
        env={"PATH": os.defpath},
        start_new_session=True,
    )


@contextlib.contextmanager
def _lost() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise SandboxError(f"the fork server was lost: {error!r}") from None


@contextlib.asynccontextmanager
async def _pipe() -> AsyncIterator[tuple[asyncio.StreamReader, BinaryIO]]:
    reader, (ours, theirs) = asyncio.StreamReader(), os.pipe()
    with os.fdopen(theirs, "wb", 0) as writer:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb", 0)
        )
        with contextlib.closing(transport):
            yield reader, writer


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
