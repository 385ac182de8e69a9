"""Programs that the machine lacks, fetched from conda-forge into the cache."""

import asyncio
import hashlib
from pathlib import Path

from execcritic import tools
from execcritic.errors import OperationalError, require_space
from execcritic.settings import Settings


def prefix_of(spec: str, settings: Settings) -> Path:
    return settings.cache / "programs" / hashlib.sha256(spec.encode()).hexdigest()[:16]


async def install(spec: str, settings: Settings) -> Path:
    """Returns the prefix that holds the package."""
    prefix, downloads = prefix_of(spec, settings), settings.cache / "programs" / "downloads"
    if (prefix / "ready").exists():
        return prefix
    await asyncio.to_thread(tools.provide_rattler, settings)
    import rattler
    from filelock import AsyncFileLock

    downloads.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(prefix.with_suffix(".lock")):
        if not (prefix / "ready").exists():
            require_space(downloads)
            try:
                records = await rattler.solve(
                    [settings.conda_channel],
                    [spec],
                    virtual_packages=rattler.VirtualPackage.detect(),
                    gateway=rattler.Gateway(cache_dir=downloads),
                )
                await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
            except Exception as error:  # rattler's exceptions share no base class.
                raise OperationalError(
                    f"cannot fetch {spec} from {settings.conda_channel}: {str(error)[:300]}"
                ) from error
            (prefix / "ready").touch()
    return prefix
