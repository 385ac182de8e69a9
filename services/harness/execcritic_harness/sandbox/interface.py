"""Jobs, the workspaces that they run in, and the paths that they see."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from execcritic.errors import InputError, OperationalError

# Where things are, seen from inside.
REPO = "/testbed"
VENV = "/opt/venv"
CACHES = "/opt/caches"
HOME = "/home/agent"
EXCHANGE = "/run/io"
BASE_GIT = "/run/base.git"
PRIVATE = "/run/private"

UID = 1000
MAX_FETCH_BYTES = 32 << 20

ENV = {
    "PATH": f"{VENV}/bin:/opt/bin:/usr/local/bin:/usr/bin:/bin",
    "HOME": HOME,
    "USER": "agent",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}


class SandboxError(OperationalError):
    """The sandbox failed, whatever ran in it. Nothing printed inside can cause this."""


@dataclass(frozen=True)
class Image:
    """Where a built Base is kept. A back end adds its own fields in a subclass, and they are kept as JSON."""

    folder: Path
    """On the harness's machine. It holds Base's files in `repo`, and whatever else the back end keeps."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for every job that is not trusted."""

    @property
    def repo(self) -> Path:
        return self.folder / "repo"


@dataclass(frozen=True)
class SandboxJob:
    """One script to run in a workspace."""

    script: str
    """Bash, run in the repository's root with nothing on its input."""
    seconds: float
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Put in EXCHANGE, which is new for each job."""
    fetch: Sequence[str] = ()
    """Read from EXCHANGE afterwards. One that is missing, not a plain file or too large is left out."""
    trusted: bool = False
    """It gets BASE_GIT and PRIVATE, and must run nothing from the workspace."""


@dataclass(frozen=True)
class Outcome:
    """How a job ended."""

    exit_code: int | None
    """None when a limit stopped the job."""
    limit: str
    """That limit: time, memory, processes, disk or output."""
    output: str
    """Its standard output and error, together."""
    seconds: float
    files: Mapping[str, bytes] = field(default_factory=dict)


def script_of(job: SandboxJob) -> str:
    """Returns the whole script that a back end gives to bash."""
    return f"umask 022; [ -x {REPO} ] || chmod u+rwx {REPO}; cd {REPO} || exit; {job.script}\n"


def env_of(job: SandboxJob, image: Image) -> dict[str, str]:
    """Returns all the variables that a job may see."""
    return {**ENV, **({} if job.trusted else image.env), **job.env}


class Workspace(ABC):
    """A private copy of Base and a scratch folder. Files last between jobs, and processes do not."""

    @abstractmethod
    async def run(self, job: SandboxJob) -> Outcome:
        """Runs a job offline, within the limits. Raises SandboxError only for a fault of the sandbox's."""

    @abstractmethod
    async def fingerprint(self) -> str:
        """Returns a text that differs whenever a file in the repository may have changed."""

    @abstractmethod
    async def close(self) -> None:
        """Frees the workspace. It may be called twice."""

    async def touched(self) -> set[str] | None:
        """Returns paths among which are all files that differ from Base, or None to have git search."""
        return None

    def shell(self) -> int:
        """Gives this process's terminal a shell in the workspace, and returns its exit status."""
        raise InputError("this sandbox back end has no terminal. Give --command.")
