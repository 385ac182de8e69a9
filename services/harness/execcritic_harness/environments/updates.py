"""A change to Base's dependencies, made of names and versions alone, and how it is installed."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from execcritic_harness.sandbox.interface import EXCHANGE


class UninstallableError(Exception):
    """A patch asks for a dependency that cannot be had, or may not be. The message is for its author."""


@dataclass(frozen=True)
class DependencyUpdate:
    """It runs with the network, after Base's own install. No code of the patch or of a package does."""

    names: Sequence[str] = ()
    script: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)
    checked_by_runner: bool = False
    """Whether the runner itself refuses to go on without them, so that a cache may do for the index."""
    online: bool = False
    """Whether the index answered when Base was built, so that its silence now is our outage."""

    def __bool__(self) -> bool:
        return bool(self.script)

    def __add__(self, other: "DependencyUpdate") -> "DependencyUpdate":
        if not (self and other):
            return self or other
        script = f"(\n{self.script}\n)\n(\n{other.script}\n)"
        checked = self.checked_by_runner and other.checked_by_runner
        return DependencyUpdate([*self.names, *other.names], script, {**self.files, **other.files}, checked)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(repr((self.script, sorted(self.files.items()))).encode()).hexdigest()


def swapping(
    names: Sequence[str], label: str, contents: Mapping[str, bytes], kept: Sequence[str], command: str
) -> DependencyUpdate:
    """Runs a command while some of Base's files have other contents. Those and `kept` are then put back."""
    files = {f"{label}{number}": content for number, content in enumerate(contents.values())}
    paths = shlex.join(f"./{path}" for path in (*contents, *kept))
    swaps = "".join(
        f"cat {EXCHANGE}/{name} > {shlex.quote(f'./{path}')}\n"
        for name, path in zip(files, contents, strict=True)
    )
    script = f"""tar -cf {EXCHANGE}/{label}.tar --ignore-failed-read {paths} 2>/dev/null
{swaps}{command}
rm -f {paths}; tar -xf {EXCHANGE}/{label}.tar"""
    return DependencyUpdate(names, script, files)
