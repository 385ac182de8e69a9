"""Scores groups of episodes, with the built-in reward or the function that `rewards.function` names.

Every reward in a result, a report, an export or a training step comes from `score`.
"""

import functools
import inspect
import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import TYPE_CHECKING, SupportsFloat

from execcritic import plugins
from execcritic.errors import InputError
from execcritic.protocol.groups import GroupKey, Member, built_in_rewards
from execcritic.protocol.names import Role, role_of
from execcritic.protocol.rewards import RewardSettings, function_path

if TYPE_CHECKING:
    from execcritic.logs.episode import Episode


@dataclass(frozen=True)
class RewardGroup:
    """What a reward function is given: one seat in the samples of one task."""

    role: Role
    """`test` or `repair`."""
    seat: str
    """The seat to score in each episode: `repair`, `test-0`, `test-1` and so on."""
    episodes: Sequence["Episode"]
    """The finished episodes, in the order of their samples. Masked ones are left out."""
    built_in: Sequence[float | None]
    """The built-in reward of each, under the other reward settings. None where it gives none."""


RewardFunction = Callable[[RewardGroup], Iterable[float | None]]
"""Returns a reward for each episode of a group, in order, or None for one that is to have no reward."""

Rewards = dict[str, dict[str, float]]
"""By episode id and then by seat. What has no reward is absent."""


class RewardError(InputError):
    """A reward function raised an exception, or did not return one finite number or None for each episode."""


def reward_function(settings: RewardSettings) -> RewardFunction | None:
    """Loads the function that the settings name, if any. Raises InputError if it cannot be used."""
    if not (named := settings.function):
        return None
    function: RewardFunction = plugins.load("rewards.function", named) if isinstance(named, str) else named
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"rewards.function names {function_path(named)}, which cannot be called with a group: {error}. "
            "Give a function of one argument, a RewardGroup."
        ) from None
    return function


def score(members: Iterable[Member], settings: RewardSettings, read: Callable[[str], "Episode"]) -> Rewards:
    """Puts the members into their groups, and returns their rewards.

    `read` gives an episode by its id. Only a reward function needs it, and one task's are held at a time.
    """
    function, earned = reward_function(settings), defaultdict[str, dict[str, float]](dict)
    ordered = sorted(members, key=lambda member: (member.key, member.sample, member.episode_id))
    for _, of_task in groupby(ordered, key=lambda member: member.key._replace(seat="")):
        episode = functools.cache(read) if function else read
        for key, found in groupby(of_task, key=lambda member: member.key):
            group = list(found)
            rewards = built_in_rewards(group, settings)
            if function:
                episodes = tuple(episode(member.episode_id) for member in group)
                given = RewardGroup(role_of(key.seat), key.seat, episodes, tuple(rewards))
                rewards = _call(function, given, key, settings)
            for member, reward in zip(group, rewards, strict=True):
                if reward is not None:
                    earned[member.episode_id][key.seat] = reward
    return dict(earned)


def _call(
    function: RewardFunction, group: RewardGroup, key: GroupKey, settings: RewardSettings
) -> list[float | None]:
    def failure(what: str) -> RewardError:
        return RewardError(
            f"the reward function {function_path(settings.function or function)}, given the group {key}, "
            f"{what}. Correct it, and run the command again: no recorded episode is lost."
        )

    count = len(group.episodes)
    try:
        returned: object = function(group)
        # One more than is wanted shows that there are too many, even of a generator with no end.
        values = list(islice(returned, count + 1)) if isinstance(returned, Iterable) else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = frames[min(1, len(frames) - 1)].filename
        place = next(frame for frame in reversed(frames) if frame.filename == own)
        raise failure(f"raised {type(error).__name__}: {error} ({own}, line {place.lineno})") from error
    if values is None:
        raise failure(f"returned {returned!r:.80}, and not a list with a reward for each episode")
    if len(values) != count:
        amount = "too many" if len(values) > count else len(values)
        raise failure(f"returned {amount} rewards for {count} episodes")
    for episode, value in zip(group.episodes, values, strict=True):
        if value is not None and not _is_finite(value):
            raise failure(f"returned {value!r:.80} for {episode.id}, and not a finite number or None")
    return [None if value is None else float(value) for value in values]


def _is_finite(value: object) -> bool:
    try:
        return isinstance(value, SupportsFloat) and math.isfinite(value)
    except (TypeError, ValueError, OverflowError):
        return False
