"""Handling, from outside, folders that a sandbox could write. No link in them is ever followed."""

import contextlib
import errno
import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_BLOCK_BYTES = 4096


def _walk(root: Path, unlock: bool, skip: str = "") -> Iterator[tuple[str, os.stat_result]]:
    pending = [str(root)]
    while pending:
        if (path := pending.pop()) == skip:
            continue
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
    """Measures the disk that some folders take.

    `unlock` gives the owner back access to everything, and is safe only while nothing runs inside.
    """
    try:
        return sum(max(info.st_blocks * 512, _BLOCK_BYTES) for r in roots for _, info in _walk(r, unlock))
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return sys.maxsize  # Folders nested too deeply to be measured.
        raise


def fingerprint(root: Path) -> str:
    """Hashes the names, sizes and times of a folder's files, without the workspace's `.git`, which is in no
    patch and which even `git status` writes.
    """
    walked = _walk(root, unlock=False, skip=f"{root}/.git")
    entries = sorted((path, info.st_ctime_ns, info.st_size) for path, info in walked)
    return hashlib.sha256(ascii(entries[1:]).encode()).hexdigest()


def touched(upper: Path, lower: Path) -> set[str] | None:
    """Lists all but the folders in an overlay's upper layer. None if one of them hides a folder below."""
    found = set()
    for path, info in _walk(upper, unlock=False, skip=f"{upper}/.git"):
        name = path[len(str(upper)) + 1 :]
        below = lower / name
        if not stat.S_ISDIR(info.st_mode):
            found.add(name)
            if os.path.isdir(below):
                return None
        elif os.path.lexists(below) and (
            below.is_symlink() or not below.is_dir() or "user.overlay.opaque" in os.listxattr(path)
        ):
            return None
    return found


def read_plain(path: Path, limit: int) -> bytes | None:
    """Reads a file, or returns None unless it is a plain file of at most `limit` bytes."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        info = path.lstat()
        if stat.S_ISREG(info.st_mode) and info.st_size <= limit:
            return path.read_bytes()
    return None
