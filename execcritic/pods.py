"""The settings of the Kubernetes sandbox."""

from pydantic import BaseModel, ConfigDict


class PodSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
