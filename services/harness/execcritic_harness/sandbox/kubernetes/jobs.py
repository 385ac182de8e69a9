"""One job in a pod, under `supervise.sh`."""

import contextlib
import io
import shlex
import tarfile
import time
from collections.abc import Mapping
from importlib import resources

from execcritic_harness.sandbox import online
from execcritic_harness.sandbox.containers import TRUSTED_GID, UNNAMED_KB, exports, whole_script
from execcritic_harness.sandbox.interface import (
    CACHES,
    EXCHANGE,
    MAX_FETCH_BYTES,
    REPO,
    UID,
    Image,
    Outcome,
    SandboxError,
    SandboxJob,
)
from execcritic_harness.sandbox.kubernetes.calls import call
from execcritic_harness.sandbox.kubernetes.pod import Pod
from execcritic_harness.sandbox.kubernetes.spec import KEEPER

MEASURE = rf"""find {REPO} {CACHES} {EXCHANGE} /root /tmp /var/tmp -xdev -printf '%k\n' 2> /dev/null |
awk '{{ sum += $1 < 4 ? 4 : $1 }} END {{ printf "%.0f", sum }}' """
"""Prints the kilobytes where a job can write. An empty file counts too, or millions could stall the count."""
GRACE_SECONDS = 120

_SUPERVISE = resources.files(__package__).joinpath("supervise.sh").read_text()
_UNMEASURED = 1 << 40


async def run_as_agent(pod: Pod, job: SandboxJob, image: Image, base_kb: int) -> Outcome:
    user = f"{UID}:{TRUSTED_GID if job.trusted else UID}"
    disk_kb = _UNMEASURED if job.trusted else base_kb + (pod.limits.disk_mb << 10)
    return await _supervise(pod, job, whole_script(job, image), user, disk_kb)


async def run_as_root(pod: Pod, job: SandboxJob) -> Outcome:
    """Runs a job for a build, with the image's own variables."""
    script = f"{exports({**online.variables(), **job.env})}; unset ${{!KUBERNETES_@}}\n{job.script}"
    started = time.monotonic()
    try:
        return await _supervise(pod, job, script, "", _UNMEASURED)
    except SandboxError as error:
        return Outcome(None, await pod.fatal_limit(error), "", time.monotonic() - started)


async def _supervise(pod: Pod, job: SandboxJob, script: str, user: str, disk_kb: int) -> Outcome:
    output_bytes = pod.limits.output_mb << 20
    given: Mapping[str, object] = {
        "user": user,
        "seconds": f"{max(job.seconds, 0.001):.3f}",
        "processes": pod.limits.processes,
        "output_bytes": output_bytes,
        "disk_kb": disk_kb,
        "fetch_bytes": MAX_FETCH_BYTES,
        "keeper": KEEPER,
        "unnamed_kb": UNNAMED_KB,
    }
    head = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in given.items())
    head += f"measure() {{ {MEASURE}; }}\nfetch=({shlex.join(job.fetch)})\n"
    files = {f"io/{name}": data for name, data in job.files.items()}
    files["command"] = script.encode(errors="surrogateescape")
    started, report = time.monotonic(), io.BytesIO()
    output = await call(pod, head + _SUPERVISE, files, job.seconds + GRACE_SECONDS, report, inherit=not user)
    seconds, found = time.monotonic() - started, _unpack(report)
    # It comes last, so a report that was cut short lacks it.
    if not (ending := found.pop("keep/ending", b"").decode().strip()):
        raise SandboxError("the pod's report was cut short")
    limit = "output" if output.size > output_bytes else "" if ending.isdecimal() else ending
    fetched = {name.removeprefix("io/"): data for name, data in found.items()}
    return Outcome(None if limit else int(ending), limit, output.text(), seconds, fetched)


def _unpack(report: io.BytesIO) -> dict[str, bytes]:
    report.seek(0)
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=report, mode="r:") as tar:
        return {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    return {}
