"""The bubblewrap back end. A workspace is an overlay on Base, so making one copies nothing."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from execcritic.errors import require_space
from execcritic.settings import SandboxSettings, Settings
from execcritic_harness.sandbox import files, mounts
from execcritic_harness.sandbox.interface import (
    BASE_GIT,
    EXCHANGE,
    MAX_FETCH_BYTES,
    PRIVATE,
    REPO,
    VENV,
    Image,
    Job,
    Outcome,
)
from execcritic_harness.sandbox.supervisor import supervise

# A sandbox that root starts owns the host's device nodes, and could chmod them. Seen through a
# read-only mount, in a namespace of our own, they still work and cannot be changed.
_AS_ROOT = ("unshare", "-Urm", "sh", "-c", 'mount -o remount,bind,ro /dev && exec "$0" "$@"')
_BUILD_DISK_MB = 50_000


class Bubblewrap:
    def __init__(self, program: Path, settings: Settings) -> None:
        self._program = program
        self._settings = settings
        self._parent = settings.home / "workspaces"
        self._parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._parent / "lock"):
            self._sweep()
            self._root = Path(tempfile.mkdtemp(dir=self._parent))
            self._owned = FileLock(self._root / "lock", thread_local=False)
            self._owned.acquire()

    def _sweep(self) -> None:
        """Removes what processes that were killed left behind."""
        for folder in filter(Path.is_dir, self._parent.iterdir()):
            with contextlib.suppress(Timeout), FileLock(folder / "lock", blocking=False):
                files.remove(folder)

    def close(self) -> None:
        with FileLock(self._parent / "lock"):
            files.remove(self._root)
            self._owned.release()

    def workspace(self, image: Image) -> "Overlay":
        return Overlay(self, image, self._folder())

    async def build(self, image: Image, job: Job) -> Outcome:
        folder = self._folder()
        binds = [*mounts.online(), "--bind", str(image.repo), REPO, "--bind", str(image.venv), VENV]
        limits = self._settings.sandbox.model_copy(update={"disk_mb": _BUILD_DISK_MB})
        try:
            return await self.run(image, folder, binds, job, [image.repo, image.venv], limits)
        finally:
            await asyncio.to_thread(files.remove, folder)

    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._root))
        for name in ("upper", "work", "tmp", "home", "private"):
            (folder / name).mkdir()
        return folder

    async def run(
        self,
        image: Image,
        folder: Path,
        binds: Sequence[str],
        job: Job,
        writable: Sequence[Path],
        limits: SandboxSettings | None = None,
    ) -> Outcome:
        require_space(*writable)
        exchange = Path(tempfile.mkdtemp(dir=folder))
        for name, data in job.files.items():
            (exchange / name).write_bytes(data)
        scratch = {folder / "tmp": "/tmp", folder / "home": mounts.HOME, exchange: EXCHANGE}
        generated = {**mounts.GENERATED_FILES, **({} if "--share-net" in binds else mounts.OFFLINE_HOSTS)}
        generated["/run/command"] = f"cd {REPO} || exit; {job.script}\n"
        with contextlib.ExitStack() as stack:
            data_files = {path: _unnamed_file(stack, text) for path, text in generated.items()}
            arguments = [
                *mounts.ISOLATION,
                *(word for outside, inside in scratch.items() for word in ("--bind", str(outside), inside)),
                *mounts.system(image.interpreter, (self._settings.home, self._settings.cache)),
                *binds,
                *(word for path, fd in data_files.items() for word in ("--ro-bind-data", str(fd), path)),
                *mounts.variables({**mounts.ENV, **job.env}),
                *("--remount-ro", "/", "--chdir", "/"),
            ]
            # Arguments go by file, because the sandbox can read bubblewrap's command line.
            listed = _unnamed_file(stack, "\0".join(arguments) + "\0")
            status = _unnamed_file(stack, "")
            argv = [str(self._program), "--args", str(listed), "--json-status-fd", str(status)]
            outcome = await supervise(
                [*(_AS_ROOT if os.geteuid() == 0 else ()), *argv, "/bin/bash", "/run/command"],
                [listed, *data_files.values()],
                status,
                job.seconds,
                limits or self._settings.sandbox,
                [*writable, *scratch],
            )
        found = {name: files.read_plain(exchange / name, MAX_FETCH_BYTES) for name in job.fetch}
        await asyncio.to_thread(files.remove, exchange)
        if outcome.limit != "disk":
            # A job that met a full disk, within its own allowance, says nothing about its author.
            require_space(*writable)
        return replace(outcome, files={name: data for name, data in found.items() if data is not None})


class Overlay:
    def __init__(self, sandbox: Bubblewrap, image: Image, folder: Path) -> None:
        self._sandbox = sandbox
        self._image = image
        self._folder = folder
        # The kernel does not refuse two mounts of one upper folder.
        self._lock = asyncio.Lock()

    async def run(self, job: Job) -> Outcome:
        image, upper = self._image, self._folder / "upper"
        binds = ["--overlay-src", str(image.repo), "--overlay", str(upper), str(self._folder / "work"), REPO]
        binds += ["--ro-bind", str(image.venv), VENV]
        if job.trusted:
            binds += ["--ro-bind", str(image.repo / ".git"), BASE_GIT]
            binds += ["--bind", str(self._folder / "private"), PRIVATE]
        async with self._lock:
            return await self._sandbox.run(image, self._folder, binds, job, [upper])

    async def fingerprint(self) -> str:
        return await asyncio.to_thread(files.fingerprint, self._folder / "upper")

    async def close(self) -> None:
        await asyncio.to_thread(files.remove, self._folder)


def _unnamed_file(stack: contextlib.ExitStack, text: str) -> int:
    file = stack.enter_context(tempfile.TemporaryFile())
    file.write(text.encode(errors="surrogateescape"))
    file.seek(0)
    return file.fileno()
