"""What a bubblewrap sandbox's processes hold, read from /proc."""

import contextlib
import functools
import os
import re
import stat
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

WATCH_SECONDS = 0.2

_SCANNING = threading.Lock()


class Held(NamedTuple):
    """Bytes that are in no folder of the workspace and in no process's own memory."""

    disk: int
    """In files that are open and have no name."""
    memory: int
    """In memfds and /dev/shm."""


def descendants(pid: int) -> list[int]:
    """Returns a process's children, their children, and so on."""
    with _SCANNING:
        children = _children_by_parent(int(time.monotonic() / WATCH_SECONDS))
    found = list(children.get(pid, ()))
    for member in found:
        found += children.get(member, ())
    return found


def held(pids: Sequence[int]) -> Held:
    disk, memory, shared = dict[object, int](), dict[object, int](), 0
    for pid in pids:
        with contextlib.suppress(OSError):
            for link in os.scandir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    info, target = os.stat(link), os.readlink(link)
                    if (
                        stat.S_ISREG(info.st_mode)
                        and target.endswith(" (deleted)")
                        and not target.startswith("/dev/shm/")
                    ):
                        kind = memory if target.startswith("/memfd:") else disk
                        kind[info.st_dev, info.st_ino] = info.st_blocks * 512
    # The last is surely inside. bubblewrap's own first process sees the host's until its mounts are made.
    with contextlib.suppress(OSError, IndexError):
        if os.stat(shm := f"/proc/{pids[-1]}/root/dev/shm").st_dev != _host_shm():
            size = os.statvfs(shm)
            shared = (size.f_blocks - size.f_bfree) * size.f_frsize
    return Held(sum(disk.values()), sum(memory.values()) + shared)


def memory_exceeds(pids: Sequence[int], allowed: int) -> bool:
    """Says whether the processes use more memory than the limit.

    RSS is quick to read but counts a shared page once for each process, so PSS has the last word.
    """
    in_files = held(pids).memory
    if sum(map(_rss, pids)) + in_files <= allowed:
        return False
    shares = list(map(_pss, pids))
    mapped = sum(in_shared for _, in_shared in shares)
    return sum(whole for whole, _ in shares) - mapped + max(mapped, in_files) > allowed


@functools.lru_cache(maxsize=1)
def _children_by_parent(tick: int) -> dict[int, list[int]]:
    """Lists our descendants by parent. It reads all of /proc, so the sandboxes share one for each tick."""
    children: dict[int, list[int]] = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            children.setdefault(process.ppid(), []).append(process.pid)
    return children


def _host_shm() -> int | None:
    return os.stat("/dev/shm").st_dev if os.path.exists("/dev/shm") else None


def _rss(pid: int) -> int:
    with contextlib.suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def _pss(pid: int) -> tuple[int, int]:
    """Returns a process's proportional set size, in all, and in shared memory."""
    try:
        sizes = dict(re.findall(r"(?m)^(\w+): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()))
    except OSError:
        return _rss(pid), 0
    return int(sizes.get("Pss", 0)) << 10, int(sizes.get("Pss_Shmem", 0)) << 10
