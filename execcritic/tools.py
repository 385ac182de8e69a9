"""Tools that only a machine with sandboxes or a broker needs, such as uv, a conda solver and a Java.

The default install leaves them out. Each is downloaded into the cache at its first use, as the wheel that
`tools.txt` pins by SHA-256. The extra `tools` installs uv and the solver beforehand. These calls block.
"""

import hashlib
import io
import logging
import re
import sys
import zipfile
from importlib import metadata, resources
from pathlib import Path

from filelock import FileLock

from execcritic import package_index
from execcritic.errors import OperationalError, require_space
from execcritic.files import remove
from execcritic.settings import Settings

logger = logging.getLogger(__name__)

_CURE = 'Check the network and PIP_INDEX_URL, or install it beforehand with `pip install ".[tools]"`.'


def uv(settings: Settings) -> Path:
    """Returns the program."""
    if _is_installed("uv"):
        from uv import find_uv_bin

        return Path(find_uv_bin())
    return next(fetch("uv", settings, _CURE).glob("uv-*.data/scripts/uv"))


def provide_rattler(settings: Settings) -> None:
    """Makes `import rattler` work."""
    if not _is_installed("py-rattler"):
        sys.path.insert(0, str(fetch("py-rattler", settings, _CURE)))


def fetch(name: str, settings: Settings, cure: str) -> Path:
    """Returns the folder that holds a pinned wheel's files. `cure` ends the error if it cannot be had."""
    version, hashes = pinned(name)
    folder = settings.cache / "programs" / f"{name}-{version}"
    if (folder / "ready").exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            logger.info(f"Downloading {name} {version} into {folder.parent}")
            require_space(folder)
            try:
                filename, wheel = package_index.download(f"{name}=={version}", sdist=False)
            except package_index.DownloadError as error:
                raise OperationalError(f"cannot download {name}: {error}. {cure}") from None
            if hashlib.sha256(wheel).hexdigest() not in hashes:
                raise OperationalError(f"the index's {filename} is not the file that we pinned. {cure}")
            _unpack(wheel, folder)
            (folder / "ready").touch()
    return folder


def pinned(name: str) -> tuple[str, set[str]]:
    """Returns a tool's version, and the SHA-256 of each of that version's files."""
    text = resources.files("execcritic").joinpath("tools.txt").read_text().replace("\\\n", " ")
    line = next(line for line in text.splitlines() if line.startswith(f"{name}=="))
    return line.split()[0].partition("==")[2], set(re.findall(r"--hash=sha256:(\w+)", line))


def _is_installed(name: str) -> bool:
    """Tells whether this Python has the tool, at the pin's minor version or a later one."""

    def minor(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    try:
        return minor(metadata.version(name)) >= minor(pinned(name)[0])
    except metadata.PackageNotFoundError:
        return False


def _unpack(wheel: bytes, folder: Path) -> None:
    remove(folder)
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:  # zipfile leaves out the mode.
                path.chmod(0o755)
