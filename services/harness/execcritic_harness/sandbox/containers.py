"""What Docker's containers and Kubernetes' pods have in common."""

import io
import shlex
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass

from execcritic_harness.sandbox.interface import Image, SandboxJob, env_of, script_of

TRUSTED_GID = 1999
"""A trusted job is the agent's user with this group, which alone can enter PRIVATE."""
SCRIPT_FILE = "/run/command"
UNNAMED_KB = r"""find /proc/[0-9]*/fd -lname '* (deleted)' ! -lname '/memfd:*' ! -lname '/dev/shm/*' \
  -exec stat -Lc '%b %d %i' {} + 2> /dev/null | sort -u |
  awk '{ sum += $1 / 2 } END { printf "%.0f", sum }' """
"""Prints the kilobytes in the nameless files that its user holds open, which no folder's size counts."""


@dataclass(frozen=True)
class RegistryImage(Image):
    """An image that containers are started from."""

    reference: str = ""
    """Its name or id."""


def exports(env: Mapping[str, str]) -> str:
    return f"export {shlex.join(f'{name}={value}' for name, value in env.items())}"


def whole_script(job: SandboxJob, image: Image) -> str:
    """Returns a job's script with its variables, for a shell that starts with none."""
    return f"{exports(env_of(job, image))}; {script_of(job)}"


def archive(entries: Mapping[str, bytes | None], owner: int) -> bytes:
    """Makes a tar to unpack at the root. None makes a folder."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for path, data in entries.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.uid, member.gid, member.mode, member.mtime = owner, owner, 0o755, int(time.time())
            member.type, member.size = (tarfile.DIRTYPE, 0) if data is None else (tarfile.REGTYPE, len(data))
            tar.addfile(member, io.BytesIO(data or b""))
    return buffer.getvalue()
