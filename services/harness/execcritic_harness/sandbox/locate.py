"""Finds a sandbox that works here. There is no unsandboxed fallback."""

import asyncio
import contextlib
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from packaging.version import InvalidVersion, Version

from execcritic.errors import OperationalError, require_space
from execcritic.settings import Settings
from execcritic_harness.sandbox import conda
from execcritic_harness.sandbox.bubblewrap.sandbox import Bubblewrap
from execcritic_harness.sandbox.interface import Image, Job, Sandbox, SandboxError

OVERLAYS_SINCE = "0.11"
_GET_ONE = f"Install bubblewrap {OVERLAYS_SINCE} or later, or name its `bwrap` in EXECCRITIC_SANDBOX__BWRAP."
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@contextlib.asynccontextmanager
async def open_sandbox(settings: Settings) -> AsyncIterator[Sandbox]:
    """A sandbox that has just been seen to work."""
    require_space(settings.home, settings.cache)
    if settings.sandbox.backend == "docker":
        from execcritic_harness.sandbox.docker.sandbox import Docker

        with contextlib.closing(await asyncio.to_thread(Docker, settings)) as docker:
            yield docker
        return
    if settings.sandbox.backend == "kubernetes":
        if not importlib.util.find_spec("kubernetes"):
            raise OperationalError(
                'no sandbox: the Kubernetes client is missing. Install "execcritic[kubernetes]".'
            )
        from execcritic_harness.sandbox.kubernetes.sandbox import open_kubernetes

        async with open_kubernetes(settings) as cluster:
            yield cluster
        return
    program = await find_bubblewrap(settings)
    with contextlib.closing(Bubblewrap(program, settings)) as sandbox:
        await _probe(sandbox, program, settings)
        yield sandbox


async def find_bubblewrap(settings: Settings) -> Path:
    if sys.platform != "linux":
        raise OperationalError("no sandbox: bubblewrap needs Linux. Use a Linux machine or virtual machine.")
    if named := settings.sandbox.bwrap:
        if not (found := _recent(named)):
            raise OperationalError(f"no sandbox: {named} is missing or too old. {_GET_ONE}")
        return found
    if found := _recent("bwrap"):
        return found
    try:
        return await conda.install(f"bubblewrap>={OVERLAYS_SINCE}", settings) / "bin" / "bwrap"
    except OperationalError as error:
        raise OperationalError(f"no sandbox: no recent `bwrap` is on PATH, and {error}. {_GET_ONE}") from None


def _recent(name: str) -> Path | None:
    with contextlib.suppress(InvalidVersion, OSError):
        if path := shutil.which(name):
            said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
            if Version(said.removeprefix("bubblewrap")) >= Version(OVERLAYS_SINCE):
                return Path(path).absolute()
    return None


async def _probe(sandbox: Bubblewrap, program: Path, settings: Settings) -> None:
    with tempfile.TemporaryDirectory(dir=settings.home) as empty:
        image = Image(Path(empty))
        image.repo.mkdir()
        workspace = sandbox.workspace(image)
        try:
            script = "touch probe; for p in git patch; do command -v $p >/dev/null || echo $p; done"
            outcome = await workspace.run(Job(script, seconds=60))
        except SandboxError as error:
            raise OperationalError(f"no sandbox: {error}. {_cure(program, settings)}") from None
        finally:
            await workspace.close()
    if outcome.output or outcome.limit:
        lacks = " ".join(outcome.output.split()) or outcome.limit
        raise OperationalError(f"the sandbox lacks: {lacks}. Install git and patch under /usr.")


def _cure(program: Path, settings: Settings) -> str:
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        return (
            f"AppArmor restricts user namespaces here. Give {program} a profile with `userns,`, "
            "or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
        )
    return (
        "bubblewrap needs user namespaces, which containers deny by default, and Linux 5.11 or later. "
        f"EXECCRITIC_HOME ({settings.home}) must be on a local disk that is not itself an overlay."
    )
