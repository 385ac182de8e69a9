"""Tells what this process made from what a killed one left behind."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from execcritic.files import remove


class OwnerLock:
    """A folder whose lock this process holds while it lives. `evict` removes what else its name marks."""

    def __init__(self, parent: Path, evict: Callable[[str], None] = lambda name: None) -> None:
        self._evict = evict
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._shared = FileLock(parent / "lock", thread_local=False)
        with self._shared:
            for folder in filter(Path.is_dir, parent.iterdir()):
                with contextlib.suppress(Timeout), FileLock(folder / "lock", blocking=False):
                    self._clear(folder)
            self.folder = Path(tempfile.mkdtemp(dir=parent))
            self._own = FileLock(self.folder / "lock", thread_local=False)
            self._own.acquire()

    def close(self) -> None:
        with self._shared:
            self._clear(self.folder)
            self._own.release()

    def _clear(self, folder: Path) -> None:
        self._evict(folder.name)
        remove(folder)
