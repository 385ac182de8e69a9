"""Writes files whole, and removes folders."""

import contextlib
import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from execcritic.private import create_private


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a private file that takes the place of `path` once it is whole. Of two writers, the last wins."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with create_private(partial) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_lines(path: Path, rows: Iterable[object]) -> int:
    """Writes JSON Lines, a row at a time, and returns how many."""
    with replacing(path) as file:
        return append_lines(file, rows)


def append_lines(file: BinaryIO, rows: Iterable[object]) -> int:
    return sum(bool(file.write(f"{json.dumps(row, default=str)}\n".encode())) for row in rows)


def remove(path: Path) -> None:
    """Removes a folder of any depth and with any modes, as a sandbox may leave it.

    shutil copes with neither, but is tried first: each command leaves a folder, and `rm` takes 2 ms to start.
    """
    with contextlib.suppress(OSError, RecursionError):
        shutil.rmtree(path)
    if os.path.lexists(path):
        script = 'rm -rf -- "$0" || { chmod -R u+rwX -- "$0"; rm -rf -- "$0"; }'
        subprocess.run(["sh", "-c", script, path], stderr=subprocess.DEVNULL, check=False)
