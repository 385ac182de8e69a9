"""Keeps the host's device nodes from a sandbox that root starts.

Such a sandbox owns them, and could chmod them. Seen through a read-only mount, in a namespace of our own,
they still work and cannot be changed.
"""

import functools
import os
import subprocess
from dataclasses import dataclass

from execcritic_harness.sandbox.interface import SandboxError

_READ_ONLY_DEV = (
    *("sh", "-c"),
    'mount -o remount,bind,ro /dev || exit; [ /dev/stdin -ef /dev/null ] && exec </dev/null; exec "$0" "$@"',
)
"""Runs the command that follows it, in a mount namespace that is already its own."""


@dataclass(frozen=True)
class Launcher:
    before: tuple[str, ...] = ()
    """What starts bubblewrap."""
    null: str = os.devnull
    """What to open as a job's input, which is a way to that node too."""


@functools.cache
def launcher() -> Launcher:
    """Returns how a job enters the namespace in which /dev is read-only.

    Root's namespace is made once and entered for each job, since making it takes three programs.
    """
    if os.geteuid():
        return Launcher()
    argv = ["unshare", "-Urm", "--propagation", "slave", *_READ_ONLY_DEV, "sh", "-c", "echo ready; exec cat"]
    pipes = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipes, stdout=pipes, stderr=subprocess.STDOUT, text=True) as maker:
        assert maker.stdout
        if (said := maker.stdout.readline().strip()) != "ready":
            raise SandboxError(f"the sandbox did not start: {said}")
        user, mount = (os.open(f"/proc/{maker.pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt"))
        null = os.open(f"/proc/{maker.pid}/root/dev/null", os.O_RDONLY)
    held = f"/proc/{os.getpid()}/fd"
    enter = ("nsenter", "--preserve-credentials", f"--user={held}/{user}", f"--mount={held}/{mount}")
    return Launcher(enter, f"{held}/{null}")
