"""What a patch does to the files that say how a project is built."""

import posixpath
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from execcritic_harness.environments.environment import Environment
from execcritic_harness.sandbox.files import read_plain

MAX_MANIFEST_BYTES = 16 << 20


@dataclass(frozen=True)
class PatchedTree:
    """Base, with other content in some files."""

    environment: Environment
    changed: Mapping[str, bytes]

    def read(self, path: str) -> bytes:
        """Returns a file's content, which is empty where the file is absent, or outside the repository."""
        if (path := posixpath.normpath(path)) in self.changed:
            return self.changed[path]
        repo = self.environment.image.repo
        try:
            inside = (repo / path).resolve().is_relative_to(repo.resolve())
            return (inside and read_plain((repo / path).resolve(), MAX_MANIFEST_BYTES)) or b""
        except (OSError, RuntimeError, ValueError):
            return b""

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", errors="replace")

    def toml(self, path: str) -> dict[str, Any]:
        return tomllib.loads(self.text(path))


@dataclass(frozen=True)
class Change:
    before: PatchedTree
    after: PatchedTree
    paths: Sequence[str]
    """All that the patch changes. `after` has the content only of the manifests among them."""

    @property
    def environment(self) -> Environment:
        return self.before.environment

    @property
    def trees(self) -> tuple[PatchedTree, PatchedTree]:
        return self.before, self.after

    def named(self, *names: str) -> list[str]:
        return [path for path in self.paths if posixpath.basename(path) in names]
