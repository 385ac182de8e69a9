"""One pod's life, as the API server tells it."""

import asyncio
import contextlib
import re
import uuid

from execcritic.settings import SandboxSettings
from execcritic_harness.sandbox.interface import SandboxError
from execcritic_harness.sandbox.kubernetes.api import CONFLICT, Json, KubernetesApi, RefusedError
from execcritic_harness.sandbox.kubernetes.owner_lease import OwnerLease
from execcritic_harness.sandbox.kubernetes.spec import pod_spec

POSTMORTEM_SECONDS = 30
"""A pod's status trails its death."""

# Any other failed pull, such as a registry's rate limit, is the kubelet's to try again.
_HOPELESS = re.compile(
    "InvalidImageName|ErrImageNeverPull|not found|manifest unknown|denied|unauthorized", re.I
)
# An eviction for the node's own shortage is worded otherwise.
_OWN_DISK = re.compile("exceeds the total limit|exceeded its local ephemeral|Usage of EmptyDir volume")


class PullError(SandboxError):
    """The image is not to be had."""


class Pod:
    def __init__(self, api: KubernetesApi, lease: OwnerLease, limits: SandboxSettings) -> None:
        self.api = api
        self.name = f"sandbox-{uuid.uuid4().hex[:20]}"
        self.limits = limits
        self.image_id = ""
        self._lease = lease
        self._waiting_for = "the API server"

    async def start(self, image: str, base_mb: int | None) -> None:
        """Waits through a full quota, a full cluster and a slow pull."""
        self._lease.wanted.add(self.name)
        seconds = self.limits.kubernetes.start_seconds
        try:
            async with asyncio.timeout(seconds):
                await self._create(pod_spec(self.name, self._lease.owner, image, self.limits, base_mb))
                while not await self._follow(image):  # noqa: ASYNC110
                    await asyncio.sleep(1)
        except TimeoutError:
            raise SandboxError(
                f"a pod of {image} did not start in {seconds} s, waiting for {self._waiting_for}"
            ) from None

    async def remove(self) -> None:
        """Deletes the pod. What cannot be deleted now is left to the sweep."""
        self._lease.wanted.discard(self.name)
        with contextlib.suppress(SandboxError):
            await self.api.delete(f"pods/{self.name}")

    async def fatal_limit(self, lost: SandboxError) -> str:
        """Returns the limit of its own for which the pod was killed. Any other loss is raised."""
        for _ in range(2 * POSTMORTEM_SECONDS):
            pod = await self.api.request("GET", f"pods/{self.name}")
            status, ended = pod["status"], _state(pod).get("terminated", {})
            if ended.get("reason") == "OOMKilled":
                return "memory"
            if status.get("reason") == "Evicted" and _OWN_DISK.search(status.get("message", "")):
                return "disk"
            if _over(pod):
                raise SandboxError(f"the pod was stopped from outside: {_fate(pod)}")
            await asyncio.sleep(0.5)
        raise lost

    async def _create(self, spec: Json) -> None:
        pause = 0.5
        while True:
            try:
                await self.api.request("POST", "pods", spec)
                return
            except RefusedError as error:
                if error.status == CONFLICT and "already exists" in str(error):
                    return
                if not error.passing:
                    raise
                self._waiting_for = f"room ({error})"
            await asyncio.sleep(pause := min(2 * pause, 10))

    async def _follow(self, image: str) -> bool:
        """Says whether it is running. False when the watch ends first."""
        try:
            async with self.api.watch(self.name) as changes:
                async for change in changes:
                    if change["type"] == "ERROR":
                        return False
                    if self._is_running(change["object"], image):
                        return True
            await self.api.request("GET", f"pods/{self.name}")
        except RefusedError as error:
            if not error.passing:
                raise
        return False

    def _is_running(self, pod: Json, image: str) -> bool:
        if _over(pod):
            raise SandboxError(f"a pod of {image} stopped as it started: {_fate(pod)}. It needs /bin/bash.")
        if "running" in _state(pod):
            self.image_id = pod["status"]["containerStatuses"][0].get("imageID", "")
            return True
        unmet = (
            c for c in pod["status"].get("conditions", ()) if c["type"] == "PodScheduled" and "reason" in c
        )
        cause = _state(pod).get("waiting") or next(unmet, {"reason": "a node"})
        self._waiting_for = f"{cause.get('reason')} {cause.get('message', '')}".strip()[:500]
        if "Image" in cause.get("reason", "") and _HOPELESS.search(self._waiting_for):
            raise PullError(f"cannot pull {image}: {self._waiting_for}")
        return False


def _state(pod: Json) -> Json:
    return next((dict(c.get("state", {})) for c in pod["status"].get("containerStatuses", ())), {})


def _over(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Failed", "Succeeded") or "deletionTimestamp" in pod["metadata"]


def _fate(pod: Json) -> str:
    told = pod["status"] if "reason" in pod["status"] else _state(pod).get("terminated", {})
    return f"{told.get('reason', 'it was deleted')} {told.get('message', '')}".strip()[:500]
