"""The settings of the Kubernetes sandbox."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class PodSettings(BaseModel):
    """`docs/kubernetes.md` describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kubeconfig: Path | None = None
    """There is no default, so that no pod lands in whichever cluster happens to be current."""
    context: str | None = None
    namespace: str = Field(default="execcritic-sandboxes", pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    runtime_class: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    image_pull_secrets: list[str] = []
    cpu_request: float = Field(default=0.25, ge=0.001, allow_inf_nan=False)
    cpu_limit: float = Field(default=2, ge=0.001, allow_inf_nan=False)
    memory_request_mb: int | None = Field(default=None, ge=16)
    start_seconds: int = Field(default=900, ge=1)
    lifetime_seconds: int = Field(default=4 * 3600, ge=1, lt=2**31)
    sweep_seconds: float = Field(default=20, gt=0, le=3600)
    check_network: bool = True
