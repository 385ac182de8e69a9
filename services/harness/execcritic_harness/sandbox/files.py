"""Handling, from outside, folders that a sandbox could write. No link in them is ever followed."""

import contextlib
import errno
import hashlib
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_BLOCK_BYTES = 4096


def _walk(root: Path, unlock: bool) -> Iterator[tuple[str, os.stat_result]]:
    pending = [str(root)]
    while pending:
        path = pending.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            info = os.lstat(path)
            folder = stat.S_ISDIR(info.st_mode)
            needed = stat.S_IRWXU if folder else stat.S_IRUSR if stat.S_ISREG(info.st_mode) else 0
            if unlock and info.st_mode & needed != needed:
                os.chmod(path, info.st_mode | needed)
            yield path, info
            if folder:
                pending += (f"{path}/{name}" for name in os.listdir(path))


def disk_bytes(roots: Iterable[Path], unlock: bool = False) -> int:
    """`unlock` gives the owner back access to everything, and is safe only while nothing runs inside."""
    try:
        return sum(max(info.st_blocks * 512, _BLOCK_BYTES) for r in roots for _, info in _walk(r, unlock))
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return sys.maxsize  # Folders nested too deeply to be measured.
        raise


def fingerprint(root: Path) -> str:
    entries = sorted((path, info.st_ctime_ns, info.st_size) for path, info in _walk(root, unlock=False))
    return hashlib.sha256(ascii(entries[1:]).encode()).hexdigest()


def read_plain(path: Path, limit: int) -> bytes | None:
    """None unless it is a plain file of at most `limit` bytes."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        info = path.lstat()
        if stat.S_ISREG(info.st_mode) and info.st_size <= limit:
            return path.read_bytes()
    return None


def remove(path: Path) -> None:
    """coreutils copes with any depth and any mode, which shutil does not."""
    script = 'rm -rf -- "$0" || { chmod -R u+rwX -- "$0"; rm -rf -- "$0"; }'
    subprocess.run(["sh", "-c", script, path], stderr=subprocess.DEVNULL, check=False)
