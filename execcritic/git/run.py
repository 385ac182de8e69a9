"""Git, in a user's own repository."""

import os
import subprocess
from pathlib import Path

from execcritic.errors import InputError

# A hook that calls us has these set for its own repository.
_LOCATION = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class GitError(InputError):
    """Holds what git said."""


def git(folder: Path, *arguments: str, given: bytes = b"", **env: str) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATION}
    done = subprocess.run(
        ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments],
        cwd=folder,
        env=inherited | env,
        input=given,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip()[-1000:])
    return done.stdout


def git_text(folder: Path, *arguments: str, given: bytes = b"", **env: str) -> str:
    return os.fsdecode(git(folder, *arguments, given=given, **env)).removesuffix("\n")
