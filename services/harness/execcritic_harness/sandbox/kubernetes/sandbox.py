"""Workspaces as pods. The pod's own process is root, so no job can end it, and each job runs as the agent.

A cluster cannot commit an image. An environment is the task's image and a layer of files that the harness
keeps, and unpacks in each new pod.
"""

import asyncio
import contextlib
import io
import time
from collections.abc import AsyncIterator, Iterator
from typing import Self

from execcritic.errors import OperationalError
from execcritic.settings import SandboxSettings, Settings
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.containers import RegistryImage
from execcritic_harness.sandbox.interface import (
    Outcome,
    SandboxError,
    SandboxJob,
    Workspace,
)
from execcritic_harness.sandbox.kubernetes.api import KubernetesApi, RefusedError
from execcritic_harness.sandbox.kubernetes.build import LAYER_FILE, SETUP_FILE, Setup, build_in_pod
from execcritic_harness.sandbox.kubernetes.calls import FailedError, call
from execcritic_harness.sandbox.kubernetes.jobs import MEASURE, run_as_agent
from execcritic_harness.sandbox.kubernetes.owner_lease import OwnerLease
from execcritic_harness.sandbox.kubernetes.pod import Pod
from execcritic_harness.sandbox.kubernetes.spec import pod_spec

# A cluster accepts NetworkPolicies whether or not it enforces them, and may enforce one late.
_REQUIRE_NO_NETWORK = r"""
given() { tr '\0' '\n' < /proc/1/environ | sed -n "s/^KUBERNETES_SERVICE_$1=//p"; }
while timeout 0.5 bash -c ': > "/dev/tcp/$0/$1"' "$(given HOST)" "$(given PORT)" 2> /dev/null; do
  if ((SECONDS > 10)); then
    echo "The pod reaches the network. Its namespace needs a NetworkPolicy that the cluster enforces."
    exit 1
  fi
  sleep 0.5
done"""


@contextlib.contextmanager
def _unless_passing() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if not error.passing:
            raise


class Kubernetes(Sandbox[RegistryImage]):
    image_type = RegistryImage
    checked = "Kubernetes accepts the sandbox's pod"

    def __init__(self, api: KubernetesApi, lease: OwnerLease, limits: SandboxSettings) -> None:
        self.limits = limits
        self._api = api
        self._lease = lease

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        limits = settings.sandbox
        async with contextlib.aclosing(KubernetesApi(limits.kubernetes)) as api:
            lease = OwnerLease(api, limits.kubernetes.sweep_seconds)
            try:
                await api.log_in()
                with _unless_passing():
                    await api.request(
                        "POST", "pods", pod_spec("probe", lease.owner, "probe", limits, 1), dryRun="All"
                    )
                await lease.open()
            except SandboxError as error:
                raise OperationalError(
                    f"no sandbox: {error}. Check the `sandbox.kubernetes` settings, and that the "
                    f"namespace {limits.kubernetes.namespace} exists at the `baseline` level, "
                    "with rights to pods and leases."
                ) from None
            try:
                yield cls(api, lease, limits)
            finally:
                await lease.close()

    async def build(self, request: BuildRequest) -> Environment:
        return await build_in_pod(request, self.pod(self.limits.for_builds()))

    def pod(self, limits: SandboxSettings) -> Pod:
        return Pod(self._api, self._lease, limits)

    def workspace(self, image: RegistryImage) -> "PodWorkspace":
        return PodWorkspace(self, image)

    async def holds(self, image: RegistryImage) -> bool:
        return all((image.folder / name).exists() for name in (LAYER_FILE, SETUP_FILE))


class PodWorkspace(Workspace):
    def __init__(self, sandbox: Kubernetes, image: RegistryImage) -> None:
        self._sandbox = sandbox
        self._image = image
        self._pod: Pod | None = None
        self._base_kb = 0
        self._fatal_limit = ""
        """A pod that is killed for its memory or disk takes its files along, so later jobs fail alike."""
        self._jobs = 0
        self._lock = asyncio.Lock()

    async def fingerprint(self) -> str:
        return str(self._jobs)

    async def close(self) -> None:
        if pod := self._pod:
            self._pod = None
            await pod.remove()

    async def run(self, job: SandboxJob) -> Outcome:
        async with self._lock:
            self._jobs += not job.trusted
            pod, started = self._pod or await self._start_pod(), time.monotonic()
            if not self._fatal_limit:
                try:
                    return await run_as_agent(pod, job, self._image, self._base_kb)
                except SandboxError as error:
                    self._fatal_limit = await pod.fatal_limit(error)
            return Outcome(None, self._fatal_limit, "", time.monotonic() - started)

    async def _start_pod(self) -> Pod:
        limits, folder = self._sandbox.limits, self._image.folder
        setup, pod = Setup.model_validate_json((folder / SETUP_FILE).read_bytes()), self._sandbox.pod(limits)
        check = _REQUIRE_NO_NETWORK if limits.kubernetes.check_network else ":"
        script = f"set -e\n(\n{check}\n) &\n(\n{setup.script}\n)\nwait $!\n{MEASURE} >&5"
        try:
            await pod.start(self._image.reference, setup.disk_mb)
            with (folder / LAYER_FILE).open("rb") as layer:
                await call(pod, script, {LAYER_FILE: layer}, limits.build_seconds, size := io.BytesIO())
            self._base_kb = int(size.getvalue())
        except BaseException as error:
            await pod.remove()
            if isinstance(error, FailedError | ValueError):
                raise SandboxError(f"cannot make Base in a pod of {self._image.reference}: {error}") from None
            raise
        self._pod = pod
        return pod
