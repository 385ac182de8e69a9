"""The protocol's budgets, with the paper's values as defaults."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from execcritic.v1 import episodes_pb2 as pb

GUARDED_CHECKS = 3
_GUARDED = {"guard_files": 3, "guard_seconds": 60, "fall_back": True}

Count = Annotated[int, Field(ge=1, le=2**31)]
Chars = Annotated[int, Field(ge=100, le=1_000_000)]


class Rules(BaseModel):
    """The limits and rules of one episode. The defaults are the paper's."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    test_turns: Count = 60
    """A test agent's turns."""
    test_submissions: Count = 5
    """How often it may submit a test to the gate."""
    round0_turns: Count = 200
    """The repair agent's turns for its first patch."""
    max_revisions: int = Field(default=5, ge=0, le=1000)
    """Its revisions after Round 0."""
    revision_turns: Count = 40
    """Its turns in each revision."""
    max_tokens: Count = 200_000
    """The tokens of one seat's conversation (the context length)."""
    reply_tokens: Count = 16_384
    """The tokens of one reply (the API's `max_tokens`)."""
    max_seconds: Count = 3600
    """One seat's time in its model and its commands. Queues and outages do not count."""
    max_bad_replies: Count = 5
    """Replies in a row with no usable action, after which a seat ends."""
    command_seconds: Count = 120
    """The timeout of an agent's command."""
    test_seconds: Count = 600
    """The timeout of a test run."""
    output_chars: Chars = 10_000
    """How much of a command's output a model is shown."""
    refusal_chars: Chars = 1500
    """How much of the gate's refusal it is shown."""
    feedback_chars: Chars = 6000
    """How much of a FAIL's feedback it is shown."""
    max_candidates: Count = 8
    """The candidate patches on which a test's balanced accuracy is measured."""
    must_pass: int = Field(default=0, ge=0, le=2**31)
    """How many checks a patch must pass. 0 means all. Under `guarded` the default is half, rounded up.
    Whatever it is, more than half must pass."""
    guard_files: int = Field(default=0, ge=0, le=1000)
    """How many existing test files the regression guard runs. Under `guarded` the default is 3."""
    guard_seconds: int = Field(default=0, ge=0, le=2**31)
    """The timeout of one such file on Base. 0 means `test_seconds`. Under `guarded` the default is 60."""
    fall_back: bool = False
    """Whether Round 0 is submitted when no revision passes and none has a majority of the checks. It is on
    under `guarded`."""

    def guarded(self, checks: int) -> "Rules":
        """Applies the `guarded` preset for an episode with so many test seats.

        What the user has set stays.
        """
        preset = {"must_pass": (checks + 1) // 2, **_GUARDED}
        return Rules(**preset | self.model_dump(exclude_unset=True))

    def message(self) -> pb.Rules:
        return pb.Rules(**self.model_dump())
