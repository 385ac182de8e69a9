"""Gives the prompts their words about the task's test runner."""

from typing import NamedTuple

from execcritic.runners.catalog import CATALOG, Profile
from execcritic.v1.turns_pb2 import Briefing


class Hint(NamedTuple):
    """The values of a prompt's placeholders of the same names."""

    selection: str
    test_id: str
    runner_note: str


def hint_for(briefing: Briefing) -> Hint:
    """Returns the hint that a plug-in sent with the briefing, or else the catalog's."""
    sent = briefing.HasField("runner_profile")
    profile = briefing.runner_profile if sent else CATALOG.get(briefing.runner, Profile())
    return Hint(profile.selection, profile.test_id, profile.note)
