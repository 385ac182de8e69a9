"""Plans an update's passes, so that what several sequences have in common is computed once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from execcritic.logs.sequences import Sequence

# A prefix costs a pass of its own, which must save more tokens than this.
MIN_SAVING = 32

Duplicates = list[Sequence]
"""Sequences that need the same logprobs."""


@dataclass
class PrefixGroup:
    """Sequences that share one pass over the tokens that they open with."""

    prefix_length: int
    """How many tokens all branches open with. None of them predicts a trained token."""
    branches: list[Duplicates]

    @property
    def saving(self) -> int:
        return self.prefix_length * (len(self.branches) - 1)

    @property
    def tokens(self) -> int:
        return sum(len(duplicates[0].ids) for duplicates in self.branches) - self.saving

    @property
    def passes(self) -> int:
        return len(self.branches) + bool(self.prefix_length)


def group_by_prefix(sequences: Iterable[Sequence], share_prefixes: bool) -> list[PrefixGroup]:
    """Groups duplicates, and with `share_prefixes` also sequences that open alike.

    In sorted order, a group takes the next branch unless its shorter prefix would then save less.
    """
    groups: list[PrefixGroup] = []
    for _, same in groupby(sorted(sequences, key=_identity), _identity):
        alone = PrefixGroup(0, [duplicates := list(same)])
        if share_prefixes and groups:
            last, first = groups[-1], groups[-1].branches[0][0]
            room = min(last.prefix_length or first.trained[0] - 1, duplicates[0].trained[0] - 1)
            prefix_length = next((n for n in range(room) if first.ids[n] != duplicates[0].ids[n]), room)
            grown = PrefixGroup(prefix_length, [*last.branches, duplicates])
            if grown.saving > max(last.saving, MIN_SAVING):
                groups[-1] = grown
                continue
        groups.append(alone)
    return groups


def shard(groups: Iterable[PrefixGroup], ranks: int) -> list[list[PrefixGroup]]:
    """Returns each rank's groups: the largest goes first, to the rank with the least to do."""
    shards: list[list[PrefixGroup]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for group in sorted(groups, key=lambda group: -group.tokens):
        rank = loads.index(min(loads))
        shards[rank].append(group)
        loads[rank] += group.tokens
    return shards


def _identity(sequence: Sequence) -> tuple[list[int], list[int], float]:
    return sequence.ids, sequence.trained, sequence.temperature
