"""The protocol's budgets, with the paper's values as defaults."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from execcritic.v1 import episodes_pb2 as pb

GUARDED_CHECKS = 3
_GUARDED = {"guard_files": 3, "guard_seconds": 60, "fall_back": True}

Count = Annotated[int, Field(ge=1, le=2**31)]
Chars = Annotated[int, Field(ge=100, le=1_000_000)]


class Rules(BaseModel):
    """`protos/execcritic/v1/episodes.proto` and `docs/settings.md` describe each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    test_turns: Count = 60
    test_submissions: Count = 5
    round0_turns: Count = 200
    max_revisions: int = Field(default=5, ge=0, le=1000)
    revision_turns: Count = 40
    max_tokens: Count = 200_000
    reply_tokens: Count = 16_384
    max_seconds: Count = 3600
    max_bad_replies: Count = 5
    command_seconds: Count = 120
    test_seconds: Count = 600
    output_chars: Chars = 10_000
    refusal_chars: Chars = 1500
    feedback_chars: Chars = 6000
    max_candidates: Count = 8
    must_pass: int = Field(default=0, ge=0, le=2**31)
    guard_files: int = Field(default=0, ge=0, le=1000)
    guard_seconds: int = Field(default=0, ge=0, le=2**31)
    fall_back: bool = False

    def guarded(self, checks: int) -> "Rules":
        """The `guarded` preset for an episode with so many test seats. What the user has set stays."""
        preset = {"must_pass": (checks + 1) // 2, **_GUARDED}
        return Rules(**preset | self.model_dump(exclude_unset=True))

    def message(self) -> pb.Rules:
        return pb.Rules(**self.model_dump())
