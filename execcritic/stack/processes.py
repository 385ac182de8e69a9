"""The processes of a stack: starting them, knowing them again later, and stopping them."""

import asyncio
import contextlib
import shutil
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil
from pydantic import BaseModel

from execcritic.errors import OperationalError

STOP_SECONDS = 15

T = TypeVar("T")


class Child(BaseModel):
    pid: int
    started: float
    """With the pid, this tells the process from a later one that was given the same number."""
    log: Path

    def process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_started(process) - self.started) < 0.5 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def listens_on(self, address: str) -> bool:
        """Tells whether it, or a process that it started, has that port."""
        port, process = int(address.rpartition(":")[2]), self.process()
        for one in (process, *process.children(recursive=True)) if process else ():
            with contextlib.suppress(psutil.Error):
                if any(
                    c.status == psutil.CONN_LISTEN and c.laddr.port == port for c in one.net_connections()
                ):
                    return True
        return False

    def log_tail(self) -> str:
        return tail_of(self.log)


def _started(process: psutil.Process) -> float:
    """Returns when it started, in seconds since boot, which a change of the clock leaves alone."""
    return process.create_time() - psutil.boot_time()


def start(
    argv: Sequence[str], env: Mapping[str, str], log: Path, die_with_parent: bool, cwd: Path | None = None
) -> Child:
    """Starts a process that writes to `log`, in `cwd` or else the log's folder.

    With `die_with_parent`, the kernel kills it when the calling thread ends, however that ends. It has its
    own session, so that Ctrl-C reaches only the command, which then stops its children in order.
    """
    child = _spawn(argv, env, log, die_with_parent, cwd)
    return Child(pid=child.pid, started=_started(child), log=log)


async def run(argv: Sequence[str], env: Mapping[str, str], log: Path) -> int:
    """Runs a process in the log's folder, and returns its exit status. If cancelled, it kills the process."""
    child = _spawn(argv, env, log, die_with_parent=True)
    try:
        await asyncio.to_thread(child.wait)
        return int(child.returncode)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


def tail_of(log: Path) -> str:
    return log.read_text(errors="replace").strip()[-1000:]


def _spawn(
    argv: Sequence[str], env: Mapping[str, str], log: Path, die_with_parent: bool, cwd: Path | None = None
) -> psutil.Popen:
    if die_with_parent and not shutil.which("setpriv"):
        raise OperationalError("`setpriv` is not on PATH. Install util-linux.")
    with log.open("wb") as output:
        return psutil.Popen(
            [*(("setpriv", "--pdeathsig", "KILL") if die_with_parent else ()), *argv],
            env=env,
            cwd=cwd or log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def stop(children: Sequence[Child], gently: bool = True) -> None:
    alive = [process for child in children if (process := child.process())]
    for force in (False, True) if gently else (True,):
        for process in alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill() if force else process.terminate()
        _, alive = psutil.wait_procs(alive, timeout=STOP_SECONDS)


async def checking(awaited: Awaitable[T], check: Callable[[], None]) -> T:
    """Waits, and meanwhile lets `check` raise if a process that the wait depends on has died."""
    waiting = asyncio.ensure_future(awaited)
    try:
        while not (await asyncio.wait([waiting], timeout=0.5))[0]:
            check()
        return waiting.result()
    finally:
        waiting.cancel()


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in held]


def listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0
