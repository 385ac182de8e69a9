"""Finds a `bwrap` that is recent enough, and says what to do when it cannot run."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.version import InvalidVersion, Version

from execcritic.errors import OperationalError
from execcritic.settings import Settings
from execcritic_harness.sandbox import conda

OVERLAYS_SINCE = "0.11"
_GET_ONE = f"Install bubblewrap {OVERLAYS_SINCE} or later, or name its `bwrap` in EXECCRITIC_SANDBOX__BWRAP."
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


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


def cure(program: Path, settings: Settings) -> str:
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        return (
            f"AppArmor restricts user namespaces here. Give {program} a profile with `userns,`, "
            "or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
        )
    return (
        "bubblewrap needs user namespaces, which containers deny by default, and Linux 5.11 or later. "
        f"EXECCRITIC_HOME ({settings.home}) must be on a local disk that is not itself an overlay."
    )
