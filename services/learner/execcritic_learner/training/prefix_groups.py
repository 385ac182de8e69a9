"""Plans an update's passes, so that what several sequences have in common is computed once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from execcritic.logs.sequences import Sequence

# A stem costs a pass of its own, which must save more tokens than this.
MIN_SAVING = 32

Duplicates = list[Sequence]
"""Sequences that need the same logprobs."""


@dataclass
class PrefixGroup:
    stem: int
    """How many tokens all branches open with. None of them predicts a trained token."""
    branches: list[Duplicates]

    @property
    def saving(self) -> int:
        return self.stem * (len(self.branches) - 1)

    @property
    def tokens(self) -> int:
        return sum(len(twins[0].ids) for twins in self.branches) - self.saving

    @property
    def passes(self) -> int:
        return len(self.branches) + bool(self.stem)


def group_by_prefix(sequences: Iterable[Sequence], stems: bool) -> list[PrefixGroup]:
    """In sorted order, a tree takes the next branch unless its shorter stem would then save less."""
    trees: list[PrefixGroup] = []
    for _, same in groupby(sorted(sequences, key=_identity), _identity):
        alone = PrefixGroup(0, [twins := list(same)])
        if stems and trees:
            last, first = trees[-1], trees[-1].branches[0][0]
            room = min(last.stem or first.trained[0] - 1, twins[0].trained[0] - 1)
            stem = next((n for n in range(room) if first.ids[n] != twins[0].ids[n]), room)
            grown = PrefixGroup(stem, [*last.branches, twins])
            if grown.saving > max(last.saving, MIN_SAVING):
                trees[-1] = grown
                continue
        trees.append(alone)
    return trees


def shard(trees: Iterable[PrefixGroup], ranks: int) -> list[list[PrefixGroup]]:
    """Each rank's trees: the largest goes first, to the rank with the least to do."""
    shares: list[list[PrefixGroup]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for tree in sorted(trees, key=lambda tree: -tree.tokens):
        rank = loads.index(min(loads))
        shares[rank].append(tree)
        loads[rank] += tree.tokens
    return shares


def _identity(sequence: Sequence) -> tuple[list[int], list[int], float]:
    return sequence.ids, sequence.trained, sequence.temperature
