"""What the harness needs from a sandbox back end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from execcritic.errors import OperationalError
from execcritic.v1.tasks_pb2 import Recipe

# Where things are, seen from inside.
REPO = "/testbed"
VENV = "/opt/venv"
EXCHANGE = "/run/io"
BASE_GIT = "/run/base.git"
PRIVATE = "/run/private"

MAX_FETCH_BYTES = 32 << 20


class SandboxError(OperationalError):
    """The sandbox failed, whatever ran in it. Nothing printed inside can cause this."""


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    site_packages: Path


@dataclass(frozen=True)
class Image:
    """A built environment on disk."""

    repo: Path
    venv: Path
    interpreter: Interpreter


@dataclass(frozen=True)
class Environment:
    image: Image
    recipe: Recipe
    tree: str
    """The git tree of Base."""


@dataclass(frozen=True)
class Job:
    script: str
    """Bash, run in the repository's root with nothing on its input."""
    seconds: float
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Put in EXCHANGE, which is new for each job."""
    fetch: Sequence[str] = ()
    """Read from EXCHANGE afterwards. One that is missing, not a plain file or too large is left out."""
    trusted: bool = False
    """Also mounts BASE_GIT and PRIVATE. Such a job must run nothing from the workspace."""


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    """None when a limit stopped the job."""
    limit: str
    output: str
    seconds: float
    files: Mapping[str, bytes] = field(default_factory=dict)


class Workspace(Protocol):
    """A private copy of Base and a scratch folder. Files last between jobs, and processes do not."""

    async def run(self, job: Job) -> Outcome: ...

    async def fingerprint(self) -> str:
        """Differs whenever a file in the repository may have changed."""

    async def close(self) -> None: ...


class Sandbox(Protocol):
    async def build(self, image: Image, job: Job) -> Outcome:
        """Runs a job that may write the image and use the network."""

    def workspace(self, image: Image) -> Workspace: ...
