"""The bubblewrap back end. A workspace is an overlay on Base, so making one copies nothing."""

import asyncio
import contextlib
import os
import pty
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from execcritic import tools
from execcritic.errors import OperationalError, require_space
from execcritic.files import remove
from execcritic.settings import SandboxSettings, Settings
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.sandbox import files, online
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.bubblewrap import devices, mounts, seccomp
from execcritic_harness.sandbox.bubblewrap.build import build_on_host
from execcritic_harness.sandbox.bubblewrap.mounts import HostImage
from execcritic_harness.sandbox.bubblewrap.program import cure, find_bubblewrap
from execcritic_harness.sandbox.bubblewrap.supervisor import supervise
from execcritic_harness.sandbox.interface import (
    BASE_GIT,
    CACHES,
    EXCHANGE,
    HOME,
    MAX_FETCH_BYTES,
    PRIVATE,
    REPO,
    VENV,
    Outcome,
    SandboxError,
    SandboxJob,
    Workspace,
    env_of,
    script_of,
)
from execcritic_harness.sandbox.owner_lock import OwnerLock

TURNS_A_CORE = 4


class Bubblewrap(Sandbox[HostImage]):
    image_type = HostImage
    checked = "bubblewrap ran a command on an overlay"

    def __init__(self, program: Path, settings: Settings) -> None:
        self.concurrency = TURNS_A_CORE * settings.sandbox.parallel
        self._program = program
        self._settings = settings
        self._owner = OwnerLock(settings.home / "workspaces")
        self._systems: dict[tuple[Path | None, ...], list[str]] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        sandbox = cls(await find_bubblewrap(settings), settings)
        with contextlib.closing(sandbox._owner):
            await sandbox._probe()
            yield sandbox

    async def _probe(self) -> None:
        with tempfile.TemporaryDirectory(dir=self._settings.home) as empty:
            image = HostImage(Path(empty))
            image.repo.mkdir()
            workspace = BubblewrapWorkspace(self, image, self._folder())
            try:
                script = "touch probe; for p in git patch; do command -v $p >/dev/null || echo $p; done"
                outcome = await workspace.run(SandboxJob(script, seconds=60))
            except SandboxError as error:
                raise OperationalError(
                    f"no sandbox: {error}. {cure(self._program, self._settings)}"
                ) from None
            finally:
                await workspace.close()
        if outcome.output or outcome.limit:
            lacks = " ".join(outcome.output.split()) or outcome.limit
            raise OperationalError(f"the sandbox lacks: {lacks}. Install git and patch under /usr.")

    def workspace(self, image: HostImage) -> "BubblewrapWorkspace":
        return BubblewrapWorkspace(self, image, self._folder())

    async def holds(self, image: HostImage) -> bool:
        return all(map(os.path.exists, image.tools))

    async def build(self, request: BuildRequest) -> Environment:
        return await build_on_host(request, self._run_online)

    async def _run_online(self, image: HostImage, job: SandboxJob) -> Outcome:
        """Runs a job that may write the image and use the network."""
        uv = await asyncio.to_thread(tools.uv, self._settings)
        folder, parts = self._folder(), _parts(image)
        binds = [word for inside, part in parts.items() for word in ("--bind", str(part), inside)]
        limits = self._settings.sandbox.for_builds()
        try:
            async with _relay() as relayed:
                binds = [*mounts.network(relayed, uv), *binds]
                return await self.run(image, folder, binds, job, [*parts.values()], limits)
        finally:
            await asyncio.to_thread(remove, folder)

    def _system(self, image: HostImage) -> list[str]:
        key = (*image.tools, None, *image.hidden)
        if key not in self._systems:
            self._systems[key] = mounts.system(image, (self._settings.home, self._settings.cache))
        return self._systems[key]

    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._owner.folder))
        for name in ("tmp", "home", "private"):
            (folder / name).mkdir()
        return folder

    async def run(
        self,
        image: HostImage,
        folder: Path,
        binds: Sequence[str],
        job: SandboxJob,
        writable: Sequence[Path],
        limits: SandboxSettings | None = None,
    ) -> Outcome:
        require_space(*writable)
        exchange = Path(tempfile.mkdtemp(dir=folder))
        for name, data in job.files.items():
            (exchange / name).write_bytes(data)
        with contextlib.ExitStack() as stack:
            binds = ["--new-session", *binds, "--bind", str(exchange), EXCHANGE]
            argv, inherited = self.command(stack, image, folder, binds, job)
            status = _unnamed_file(stack, "")
            outcome = await supervise(
                [*argv, "--json-status-fd", str(status), "/bin/bash", "/run/command"],
                inherited,
                status,
                job.seconds,
                limits or self._settings.sandbox,
                [*writable, folder / "tmp", folder / "home", exchange],
            )
        found = {name: files.read_plain(exchange / name, MAX_FETCH_BYTES) for name in job.fetch}
        try:
            exchange.rmdir()  # noqa: ASYNC240
        except OSError:
            await asyncio.to_thread(remove, exchange)
        if outcome.limit != "disk":
            # A job that met a full disk, within its own allowance, says nothing about its author.
            require_space(*writable)
        return replace(outcome, files={name: data for name, data in found.items() if data is not None})

    def shell(self, image: HostImage, folder: Path, binds: Sequence[str]) -> int:
        """Runs a person's shell, with no limits, on a terminal of its own so it cannot type into theirs."""
        columns, rows = shutil.get_terminal_size()
        env = {"TERM": os.environ.get("TERM", "dumb")}
        job = SandboxJob(rf"stty rows {rows} cols {columns}; PS1='sandbox:\w\$ ' exec bash --norc -i", 0, env)
        with contextlib.ExitStack() as stack:
            argv, inherited = self.command(stack, image, folder, binds, job)
            for fd in inherited:
                os.set_inheritable(fd, True)
            bare = ["env", "-i", f"PATH={os.defpath}"]
            return os.waitstatus_to_exitcode(pty.spawn([*bare, *argv, "/bin/bash", "/run/command"]))

    def command(
        self,
        stack: contextlib.ExitStack,
        image: HostImage,
        folder: Path,
        binds: Sequence[str],
        job: SandboxJob,
    ) -> tuple[list[str], list[int]]:
        """Returns the start of bubblewrap's command line, and the open files that it needs."""
        generated = mounts.small_files(offline="--share-net" not in binds)
        generated["/run/command"] = script_of(job)
        data_files = {path: _unnamed_file(stack, text) for path, text in generated.items()}
        syscalls = _unnamed_file(stack, seccomp.FILTER)
        arguments = [
            *mounts.ISOLATION,
            *("--seccomp", str(syscalls)),
            *("--bind", str(folder / "tmp"), "/tmp", "--bind", str(folder / "home"), HOME),
            *self._system(image),
            *binds,
            *(
                word
                for path, fd in data_files.items()
                for word in ("--perms", "644", "--file", str(fd), path)
            ),
            *mounts.variables(env_of(job, image)),
            *("--remount-ro", "/", "--chdir", "/"),
        ]
        # Arguments go by file, because the sandbox can read bubblewrap's command line.
        listed = _unnamed_file(stack, "\0".join(arguments) + "\0")
        before = devices.launcher().before
        return [*before, str(self._program), "--args", str(listed)], [listed, syscalls, *data_files.values()]


class BubblewrapWorkspace(Workspace):
    def __init__(self, sandbox: Bubblewrap, image: HostImage, folder: Path) -> None:
        self._sandbox = sandbox
        self._image = image
        self.folder = folder
        # The kernel does not refuse two mounts of one upper folder.
        self._lock = asyncio.Lock()

    async def run(self, job: SandboxJob) -> Outcome:
        binds, uppers = self.layers()
        if job.trusted:
            binds += ["--ro-bind", str(self._image.repo / ".git"), BASE_GIT]
            binds += ["--bind", str(self.folder / "private"), PRIVATE]
        async with self._lock:
            return await self._sandbox.run(self._image, self.folder, binds, job, uppers)

    def shell(self) -> int:
        return self._sandbox.shell(self._image, self.folder, self.layers()[0])

    def layers(self) -> tuple[list[str], list[Path]]:
        binds, uppers = [], []
        for inside, part in _parts(self._image).items():
            if inside == VENV:
                binds += ["--ro-bind", str(part), VENV]
                continue
            upper, work = self.folder / part.name, self.folder / f"{part.name}.work"
            upper.mkdir(exist_ok=True)
            work.mkdir(exist_ok=True)
            binds += ["--overlay-src", str(part), "--overlay", str(upper), str(work), inside]
            uppers.append(upper)
        return binds, uppers

    async def fingerprint(self) -> str:
        return await asyncio.to_thread(files.fingerprint, self.folder / "repo")

    async def touched(self) -> set[str] | None:
        return await asyncio.to_thread(files.touched, self.folder / "repo", self._image.repo)

    async def close(self) -> None:
        await asyncio.to_thread(remove, self.folder)


def _relay() -> contextlib.AbstractAsyncContextManager[dict[str, str]]:
    """Opens a relay to the private indexes. Most machines have none, and its HTTP server is slow to load."""
    if not (indexes := online.private_indexes()):
        return contextlib.nullcontext({})
    from execcritic_harness.sandbox.relay import open_relay

    return open_relay(indexes)


def _parts(image: HostImage) -> dict[str, Path]:
    parts = {REPO: image.repo, VENV: image.folder / "venv", CACHES: image.folder / "caches"}
    return {inside: part for inside, part in parts.items() if part.exists()}


def _unnamed_file(stack: contextlib.ExitStack, content: str | bytes) -> int:
    file = stack.enter_context(os.fdopen(os.memfd_create("execcritic"), "w+b"))
    file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
    file.seek(0)
    return file.fileno()
