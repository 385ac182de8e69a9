"""A mapping whose values can be moved out of memory, to an unnamed file."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, MutableMapping
from functools import cached_property
from pathlib import Path
from typing import IO, TypeVar

V = TypeVar("V")


class Spool(MutableMapping[str, V]):
    def __init__(self, folder: Path) -> None:
        """The file lies in `folder`, because /tmp may be memory too."""
        self._folder = folder
        self._held: dict[str, V] = {}
        self._offsets: dict[str, int | None] = {}
        """Of every key. None for a value that is held."""

    def spill(self, key: str) -> None:
        """Moves a value to the file. Each later look-up gives a copy of its own."""
        offset = self._file.seek(0, os.SEEK_END)
        data = memoryview(pickle.dumps(self._held[key]))
        while data:
            data = data[self._file.write(data) :]
        self._offsets[key] = offset
        del self._held[key]

    def __getitem__(self, key: str) -> V:
        if (offset := self._offsets[key]) is None:
            return self._held[key]
        self._file.seek(offset)
        value: V = pickle.load(self._file)
        return value

    def __setitem__(self, key: str, value: V) -> None:
        self._held[key], self._offsets[key] = value, None

    def __delitem__(self, key: str) -> None:
        del self._offsets[key]
        self._held.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self._offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    @cached_property
    def _file(self) -> IO[bytes]:
        # With no buffer, a write that meets a full disk leaves the earlier values readable.
        file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
