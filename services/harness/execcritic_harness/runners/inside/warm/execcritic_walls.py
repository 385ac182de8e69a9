"""Gives a fork the walls that bubblewrap gives a job: its own files, processes and network, and no rights."""

import _socket
import ctypes
import fcntl
import os
import shutil
import signal
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

JOBS = "/run/jobs"

_CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
# Mounts, host name, System V IPC, processes, network.
_NAMESPACES = 0x00020000 | 0x04000000 | 0x08000000 | 0x20000000 | 0x40000000
_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC, _BIND, _ALL_PRIVATE = 1, 2, 4, 8, 0x1000, 0x44000
_SET_DUMPABLE, _DROP_FROM_BOUNDS = 4, 24
_SET_INTERFACE_FLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49
# CAP_SETPCAP, CAP_NET_ADMIN and CAP_SYS_ADMIN; and CAP_DAC_OVERRIDE, which an overlay needs of its maker.
_RIGHTS = 1 << 8 | 1 << 12 | 1 << 21 | 1 << 1
_PLAIN = _NO_SUID | _NO_DEV

# PyDLL keeps the interpreter's lock across the clone.
_libc = ctypes.PyDLL(None, use_errno=True)


def put_rights_aside() -> None:
    """Until the first fork, files refuse the runner as they would any other."""
    _hold(0, _RIGHTS)


def clone() -> bool:
    """True in the new process, which is the first of a new set of namespaces."""
    _hold(_RIGHTS, _RIGHTS)
    return not _call("syscall", _CLONE, _NAMESPACES | signal.SIGCHLD, 0, 0, 0, 0)


def build(job: str, root: str, exchange: str) -> None:
    """Covers every place that the server can write with one of the job's own. Gives up all rights."""
    folder, here = f"{JOBS}/{job}", os.getcwd()
    _mount("none", "/", "", _ALL_PRIVATE)
    layers = f"lowerdir={root},upperdir={folder}/repo,workdir={folder}/work,userxattr,volatile"
    _mount("overlay", root, "overlay", _PLAIN, layers)
    for name, place in (("tmp", "/tmp"), ("home", "/home/agent")):
        shutil.copytree(place, f"{folder}/{name}", symlinks=True, dirs_exist_ok=True)
        _mount(f"{folder}/{name}", place, "", _BIND)
    _mount(f"{folder}/io", exchange, "", _BIND)
    _mount("tmpfs", JOBS, "tmpfs", _PLAIN | _READ_ONLY)
    _mount("tmpfs", "/dev/shm", "tmpfs", _PLAIN, "size=256m,mode=755")
    _mount("devpts", "/dev/pts", "devpts", _NO_SUID | _NO_EXEC, "newinstance,ptmxmode=0666,mode=620")
    _mount("proc", "/proc", "proc", _PLAIN | _NO_EXEC | _READ_ONLY)
    # The old working folder is under the covers, in the server's own copy.
    os.chdir(here)
    network = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    fcntl.ioctl(network, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    network.close()
    with open("/proc/sys/kernel/cap_last_cap") as last:
        for right in range(int(last.read()) + 1):
            _call("prctl", _DROP_FROM_BOUNDS, right, 0, 0, 0)
    _hold(0, 0)


def allow_tracing(allowed: bool) -> None:
    _call("prctl", _SET_DUMPABLE, int(allowed), 0, 0, 0)


def _hold(effective: int, permitted: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    _call("capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    _call("mount", source.encode(), target.encode(), kind.encode(), flags, options.encode())


def _call(name: str, *arguments: "Any") -> int:
    result = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")
    return int(result)
