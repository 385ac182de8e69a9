"""The settings of training. The defaults are the paper's, except that LoRA is on."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Precision = Literal["auto", "bf16", "fp32"]


class TrainSettings(BaseModel):
    """`docs/training.md` describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    steps: int | None = Field(default=None, ge=1)
    epochs: int = Field(default=1, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    max_tokens: int = Field(default=65_536, ge=2)

    learning_rate: float = Field(default=1e-6, ge=0)
    warmup_steps: int = Field(default=0, ge=0)
    decay: bool = False
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = Field(default=0.1, ge=0)
    gradient_clip: float = Field(default=1.0, gt=0)

    examples: int = Field(default=32, ge=1)
    reasoning: bool = True
    only_successes: bool = True

    groups: int = Field(default=16, ge=1)
    group_size: int = Field(default=8, ge=2)
    updates: int = Field(default=1, ge=1)
    clip_below: float = Field(default=0.2, ge=0)
    clip_above: float = Field(default=0.28, ge=0)
    importance_cap: float = Field(default=2.0, gt=0)
    mismatch_limit: float = Field(default=0.1, gt=0)
    staleness: int = Field(default=1, ge=0)
    attempts: int = Field(default=8, ge=1)
    tests: Literal["oracle", "generate"] = "oracle"

    precision: Precision = "auto"
    lora_rank: int = Field(default=16, ge=0)
    zero_stage: int = Field(default=2, ge=1, le=3)
    ranks: int = Field(default=1, ge=1)
    recompute: bool = False
    share_prompts: bool = True
    checkpoint_steps: int = Field(default=1, ge=1)
    keep_checkpoints: int = Field(default=3, ge=1)

    @model_validator(mode="after")
    def _servable(self) -> Self:
        if self.keep_checkpoints < self.staleness + 2:
            raise ValueError("keep_checkpoints must be at least staleness + 2: episodes still use those")
        return self

    def rate_at(self, step: int) -> float:
        """The learning rate of a step, which counts from 1. With no last step there is no decay."""
        rising = step / (self.warmup_steps + 1)
        falling = 1.0
        if self.decay and self.steps:
            falling = (self.steps - step + 1) / max(self.steps - self.warmup_steps, 1)
        return self.learning_rate * min(rising, falling, 1)
