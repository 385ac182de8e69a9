"""A sandbox's pod. It meets the `baseline` Pod Security level."""

from execcritic.settings import SandboxSettings
from execcritic_harness.sandbox.kubernetes.api import Json

OWNER_LABEL = "execcritic/owner"
PURPOSE_LABEL = "execcritic/purpose"
"""`workspace` or `build`. The chart's NetworkPolicies let only a build out."""
KEEPER = "execcritic-keeper"
"""The name of the first process, which only reaps orphans."""

# For the supervisor, which hands Base to the agent's user, becomes that user, and ends its processes.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]
# An image may point these at folders that a job can write, and the supervisor is root.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT")


def pod_spec(name: str, owner: str, image: str, limits: SandboxSettings, base_mb: int | None) -> Json:
    """Returns a pod's manifest.

    `base_mb` is the disk that a workspace takes before its first job. A build has None.
    """
    settings, building = limits.kubernetes, base_mb is None
    memory_mb = min(settings.memory_request_mb or limits.memory_mb, limits.memory_mb)
    container = {
        "name": "sandbox",
        "image": image,
        # It forks nothing while it waits, so a job that uses up the processes cannot end it.
        "command": ["/bin/bash", "-pc", "/usr/bin/mkfifo -m 600 /run/idle; read <> /run/idle", KEEPER],
        "env": [] if building else [{"name": variable, "value": ""} for variable in _LOADER_VARIABLES],
        **({} if building else {"workingDir": "/"}),
        "resources": {
            "requests": {
                "cpu": str(min(settings.cpu_request, settings.cpu_limit)),
                "memory": f"{memory_mb}Mi",
                "ephemeral-storage": f"{base_mb or 1024}Mi",
            },
            "limits": {
                "cpu": str(settings.cpu_limit),
                "memory": f"{limits.memory_mb}Mi",
                # The supervisor stops a job well before this, and so keeps the pod.
                "ephemeral-storage": f"{(base_mb or 1024) + 2 * limits.disk_mb + 1024}Mi",
            },
        },
        "securityContext": {
            "runAsUser": 0,
            "runAsGroup": 0,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": _CAPABILITIES},
        },
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {OWNER_LABEL: owner, PURPOSE_LABEL: "build" if building else "workspace"},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}}],
            "hostname": "sandbox",
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.lifetime_seconds,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            # A policy that drops packets would make each look-up wait, where this fails it at once.
            **({} if building else {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}),
            "runtimeClassName": settings.runtime_class,
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
        },
    }
