"""A reward function: the built-in reward, less a little for each line that a repair changes.

execcritic report LOG --reward function=$PWD/examples/custom_reward.py:small_patches
"""

from execcritic import Episode, RewardGroup

PER_LINE = 0.005
# Less than the gap between any two built-in rewards, so a better outcome always earns more.
MAX_PENALTY = 0.09


def small_patches(group: RewardGroup) -> list[float | None]:
    if group.role != "repair":
        return list(group.built_in)
    return [
        None if reward is None else reward - min(PER_LINE * changed_lines(episode), MAX_PENALTY)
        for episode, reward in zip(group.episodes, group.built_in, strict=True)
    ]


def changed_lines(episode: Episode) -> int:
    lines = (episode.result().patch or b"").splitlines()
    return sum(line.startswith((b"+", b"-")) and not line.startswith((b"+++ ", b"--- ")) for line in lines)
