"""Runs one bubblewrap process to its end or to a limit, and says which it was."""

import asyncio
import contextlib
import os
import re
import signal
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path

from execcritic.settings import SandboxSettings
from execcritic_harness.sandbox import files
from execcritic_harness.sandbox.bubblewrap import devices, usage
from execcritic_harness.sandbox.interface import Outcome, SandboxError
from execcritic_harness.sandbox.output import Output


async def supervise(
    argv: Sequence[str],
    inherited: Sequence[int],
    status: int,
    seconds: float,
    limits: SandboxSettings,
    writable: Sequence[Path],
) -> Outcome:
    """Runs bubblewrap until it ends or meets a limit.

    `status` is the file to which bubblewrap, from outside the sandbox, writes the exit code.
    """
    started, output = time.monotonic(), Output()
    with os.fdopen(os.open(devices.launcher().null, os.O_RDONLY), "rb", 0) as null:
        process = await asyncio.create_subprocess_exec(
            *argv,
            stdin=null,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            pass_fds=(*inherited, status),
            env={"PATH": os.defpath},
            start_new_session=True,
        )

    async def read() -> str:
        assert process.stdout
        while data := await process.stdout.read(1 << 16):
            output.add(data)
            if output.size > limits.output_mb << 20:
                return "output"
        await process.wait()
        return ""

    try:
        limit = await _first_limit(read(), process.pid, seconds, limits, writable)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        # The pipe closes only when every process in the sandbox is gone.
        rest, _ = await process.communicate()
        output.add(rest)
    elapsed = time.monotonic() - started
    if await asyncio.to_thread(files.disk_bytes, writable, unlock=True) > limits.disk_mb << 20:
        limit = "disk"
    if limit:
        return Outcome(None, limit, output.text(), elapsed)
    exited = re.search(rb'"exit-code": (\d+)', os.pread(status, 4096, 0))
    if not exited:
        said = output.text().strip()[-500:] if process.returncode == 1 else f"status {process.returncode}"
        raise SandboxError(f"the sandbox was lost or did not start: {said}")
    return Outcome(int(exited[1]), "", output.text(), elapsed)


async def _first_limit(
    work: Coroutine[None, None, str],
    pid: int,
    seconds: float,
    limits: SandboxSettings,
    writable: Sequence[Path],
) -> str:
    """Returns what `work` returns, unless the descendants of `pid` meet a limit before that."""
    watchers = [
        asyncio.create_task(watcher)
        for watcher in (work, _watch_processes(pid, limits), _watch_disk(pid, writable, limits))
    ]
    try:
        done, _ = await asyncio.wait(watchers, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return max((watcher.result() for watcher in done), default="time")
    finally:
        for watcher in watchers:
            watcher.cancel()
        await asyncio.wait(watchers)


async def _watch_disk(pid: int, writable: Sequence[Path], limits: SandboxSettings) -> str:
    def used() -> int:
        return files.disk_bytes(writable) + usage.held(usage.descendants(pid)).disk

    pause = usage.WATCH_SECONDS
    while True:
        await asyncio.sleep(pause)
        started = time.monotonic()
        if await asyncio.to_thread(used) > limits.disk_mb << 20:
            return "disk"
        pause = usage.WATCH_SECONDS + 4 * (time.monotonic() - started)


async def _watch_processes(pid: int, limits: SandboxSettings) -> str:
    while True:
        await asyncio.sleep(usage.WATCH_SECONDS)
        if limit := await asyncio.to_thread(_exceeded, pid, limits):
            return limit


def _exceeded(pid: int, limits: SandboxSettings) -> str:
    if len(processes := usage.descendants(pid)) > limits.processes:
        return "processes"
    return "memory" if usage.memory_exceeds(processes, limits.memory_mb << 20) else ""
