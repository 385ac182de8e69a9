"""Finds the Python or other toolchain that a recipe asks for, on this machine or on conda-forge."""

import asyncio
import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from execcritic import tools
from execcritic.errors import OperationalError
from execcritic.settings import Settings
from execcritic_harness.environments import toolchains
from execcritic_harness.environments.sources import BuildError, InstallError
from execcritic_harness.environments.toolchains import Found, Toolchain
from execcritic_harness.sandbox import conda

_DESCRIBE = "import sys, sysconfig; print(sys.base_prefix); print(sysconfig.get_path('purelib'))"


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    site_packages: Path


async def find_interpreter(request: str, settings: Settings) -> tuple[Interpreter, str]:
    """Finds a Python of a version or a range of versions, and returns it with its own version."""
    # uv would also take a path, and run it.
    if not re.fullmatch(r"[0-9<>=!~][0-9a-z<>=!~.,* ]*", request):
        raise BuildError(f"{request!r} is not a Python version. Give one such as 3.11.")
    options = ("--no-config", "--no-project", "--no-cache", "--system", "--no-python-downloads")
    uv = str(await asyncio.to_thread(tools.uv, settings))
    found = await _output(uv, "python", "find", *options, request, PATH=_search_path())
    if not found:
        try:
            spec = f"python {request}.*" if request[0].isdigit() else f"python {request.replace(' ', '')}"
            found = str(await conda.install(spec, settings) / "bin" / "python")
        except OperationalError as error:
            raise InstallError(f"Python {request} is not on PATH or under pyenv, and {error}.") from None
    executable = await asyncio.to_thread(Path(found).resolve)
    prefix, site_packages = (await _output(str(executable), "-I", "-c", _DESCRIBE)).splitlines()
    version = (await _output(str(executable), "--version")).split()[1]
    return Interpreter(executable, Path(prefix), Path(site_packages)), ".".join(version.split(".")[:2])


async def find_toolchain(toolchain: Toolchain, version: str, settings: Settings) -> Found:
    """Finds the machine's toolchain, or fetches that of a version, or of one from `>=` it on."""
    if not version or (toolchain is toolchains.NODE and await _has_node(version)):
        return await asyncio.to_thread(toolchains.find, toolchain)
    first, *others = toolchain.programs
    try:
        prefix = await conda.install(f"{first.package} {version}{'.*' * version[0].isdigit()}", settings)
    except OperationalError as error:
        raise InstallError(f"this reading needs {first.package} {version}, and {error}.") from None
    rest = await asyncio.to_thread(toolchains.find, replace(toolchain, programs=others))
    home = {first.variable: str((prefix / "bin" / first.name).resolve().parents[1])} if first.variable else {}
    return Found([prefix, *rest.paths], [str(prefix / "bin"), *rest.bins], rest.env | home)


async def _has_node(version: str) -> bool:
    wanted = int(version.removeprefix(">="))
    own = int((shutil.which("node") and await _output("node", "-p", "parseInt(process.versions.node)")) or 0)
    return own == wanted or (own > wanted and version.startswith(">="))


def _search_path() -> str:
    """Returns PATH with our own Python first, and pyenv's versions in place of its shims."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = [folder for folder in os.get_exec_path() if not folder.endswith("/shims")]
    versions = map(str, sorted(pyenv.glob("versions/3*/bin")))
    return os.pathsep.join([f"{sys.base_prefix}/bin", *on_path, *versions])


async def _output(*argv: str, **env: str) -> str:
    process = await asyncio.create_subprocess_exec(
        *argv, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL, env={**os.environ, **env}
    )
    output, _ = await process.communicate()
    return "" if process.returncode else os.fsdecode(output).strip()
