"""The settings of the Kubernetes sandbox."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class PodSettings(BaseModel):
    """The Kubernetes sandbox. In the Helm chart this is `settings.sandbox.kubernetes`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kubeconfig: Path | None = None
    """The kubeconfig file. It has no default, so that no pod lands in whichever cluster is current."""
    context: str | None = None
    """The context in that file. The default is its current one."""
    namespace: str = Field(default="execcritic-sandboxes", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    """The pods' namespace. It must exist, with a NetworkPolicy that denies all but what pods labelled
    `execcritic/purpose: build` need."""
    runtime_class: str | None = None
    """A RuntimeClass, such as gVisor's or Kata's. Without one, models' commands share the node's kernel."""
    node_selector: dict[str, str] = {}
    """As in a pod's spec."""
    tolerations: list[dict[str, Any]] = []
    """As in a pod's spec."""
    image_pull_secrets: list[str] = []
    """Names of Secrets in the pods' namespace."""
    cpu_request: float = Field(default=0.25, ge=0.001, allow_inf_nan=False)
    """The cores that a pod requests."""
    cpu_limit: float = Field(default=2, ge=0.001, allow_inf_nan=False)
    """The cores that a pod may use."""
    memory_request_mb: int | None = Field(default=None, ge=16)
    """The memory that a pod requests. The default is `sandbox.memory_mb`. Less packs more pods on a node, but
    a kill for the node's lack of memory then looks like the agent's fault."""
    start_seconds: int = Field(default=900, ge=1)
    """The timeout for a pod to start running."""
    lifetime_seconds: int = Field(default=4 * 3600, ge=1, lt=2**31)
    """A pod's deadline (`activeDeadlineSeconds`)."""
    sweep_seconds: float = Field(default=20, gt=0, le=3600)
    """The time between renewals of a process's Lease, and between sweeps for pods whose owner is gone. Use
    one value in a namespace."""
    check_network: bool = True
    """Whether to run no job in a pod that can reach the API server. Turn it off only where that server is on
    the sandboxes' own node, which policies always let a pod reach."""
