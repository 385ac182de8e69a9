"""What a fork would share with the server and with other forks: open files and random numbers."""

import fcntl
import os
import random
import stat
import sys

import execcritic_trail as trail

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Container, Dict, List


class Heirlooms:
    def __init__(self, console: int, own: "Container[int]") -> None:
        """Raises if the process holds something of which a fork cannot be given its own."""
        # Libraries that are safe to fork, such as OpenBLAS, end their threads now.
        pid = os.fork()
        if not pid:
            os._exit(0)
        os.waitpid(pid, 0)
        if len(os.listdir("/proc/self/task")) > 1:
            raise RuntimeError("the runner started a thread")
        with open("/proc/self/maps") as maps:
            if any(line.split()[1] == "rw-s" for line in maps) or os.listdir("/dev/shm"):
                raise RuntimeError("the runner made shared memory")
        self._files: Dict[Any, List[Any]] = {}
        for fd in map(int, os.listdir("/proc/self/fd")):
            if fd not in own and os.path.lexists(f"/proc/self/fd/{fd}"):
                self._files.setdefault(_describe(fd, console), []).append((fd, os.get_inheritable(fd)))
        self._random = random.getstate()

    def renew(self, console: int) -> None:
        for description, uses in self._files.items():
            new = _open(*description[1:]) if description else os.dup(console)
            for fd, inheritable in uses:
                os.dup2(new, fd, inheritable)
            os.close(new)
        # A seed that the project set holds. Without one, two runs must differ, or a flaky test looks steady.
        random.setstate(self._random)
        trail.generators.setdefault(random.random.__self__, False)  # type: ignore[attr-defined]
        for generator, seeded in trail.generators.items():
            if not seeded:
                generator.seed()
        numpy: Any = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
        if getattr(getattr(numpy, "_bit_generator", None), "_seed_seq", None) is not None:
            numpy.seed()


def _describe(fd: int, console: int) -> "Any":
    """None for the console."""
    info, link = os.fstat(fd), f"/proc/self/fd/{fd}"
    if os.path.samestat(info, os.fstat(console)):
        return None
    if not (stat.S_ISREG(info.st_mode) or stat.S_ISCHR(info.st_mode)):
        raise RuntimeError(f"the runner holds {os.readlink(link)} open")
    flags, offset = fcntl.fcntl(fd, fcntl.F_GETFL), os.lseek(fd, 0, os.SEEK_CUR)
    if info.st_nlink:
        return info.st_ino, os.readlink(link), flags, offset, b""
    with open(link, "rb") as file:
        return info.st_ino, "/tmp", os.O_TMPFILE | os.O_RDWR | flags & os.O_APPEND, offset, file.read()


def _open(path: str, flags: int, offset: int, content: bytes) -> int:
    fd = os.open(path, flags, 0o600)
    if content:
        os.write(fd, content)
    os.lseek(fd, offset, os.SEEK_SET)
    return fd
