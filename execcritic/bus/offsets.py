"""How far a consumer may commit, given the episodes that it has seen. Pure bookkeeping.

An episode is opened by one event on one topic, and has records on several. The invariant: a new
reader that meets an episode's opening also meets all of its other records. So an open episode is
rebuilt whole, and a finished one is never mistaken for a new one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

Partition = tuple[str, int]

# Records with no opening are the tails of episodes that finished before this reader began. They
# are kept for a while in case the opening is only late.
ORPHAN_SECONDS = 60.0


@dataclass
class _Entry:
    seen_at: float
    first: dict[Partition, int] = field(default_factory=dict)
    opening: tuple[Partition, int] | None = None
    finished: bool = False


class OffsetTracker:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}

    def saw(self, episode: str, partition: Partition, offset: int, opens: bool, now: float) -> None:
        entry = self._entries.setdefault(episode, _Entry(now))
        entry.first[partition] = min(offset, entry.first.get(partition, offset))
        if opens:
            entry.opening = (partition, offset)

    def finish(self, episode: str) -> None:
        if entry := self._entries.get(episode):
            entry.finished = True

    def advance(
        self, positions: Mapping[Partition, int], now: float
    ) -> tuple[dict[Partition, int], list[str]]:
        """Returns the offsets that are safe to commit, and the episodes that they leave behind for good."""
        offsets = dict(positions)
        for entry in self._entries.values():
            if entry.opening and not entry.finished:
                partition = entry.opening[0]
                offsets[partition] = min(offsets[partition], entry.first[partition])
        passed = [name for name, entry in self._entries.items() if _passed(entry, offsets, now)]
        for name in passed:
            del self._entries[name]
        # A topic that opens episodes is held back by open ones only. Holding it for finished ones
        # too would bring back the openings that were just passed.
        opening_topics = {entry.opening[0] for entry in self._entries.values() if entry.opening}
        for entry in self._entries.values():
            for partition, first in entry.first.items():
                if partition not in opening_topics:
                    offsets[partition] = min(offsets[partition], first)
        return offsets, passed


def _passed(entry: _Entry, offsets: Mapping[Partition, int], now: float) -> bool:
    if entry.opening is None:
        return now - entry.seen_at > ORPHAN_SECONDS
    partition, offset = entry.opening
    return entry.finished and offset < offsets[partition]
