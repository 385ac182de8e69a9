"""How long to gather events before the next request to Kafka.

A request costs far more than an event. A lone episode waits for nothing. Among many, each waits a
little, while the others keep the cores busy.
"""

import time
from collections import OrderedDict

ACTIVE_SECONDS = 1.0


class Linger:
    def __init__(self, each_seconds: float = 0.001, most_seconds: float = 0.06) -> None:
        self._each_seconds = each_seconds
        self._most_seconds = most_seconds
        self._active: OrderedDict[str, float] = OrderedDict()

    def after(self, *episode_ids: str) -> float:
        """Returns the seconds to wait, now that these episodes have had events."""
        if not episode_ids:
            return 0
        now = time.monotonic()
        for name in episode_ids:
            self._active[name] = now
            self._active.move_to_end(name)
        while next(iter(self._active.values())) < now - ACTIVE_SECONDS:
            self._active.popitem(last=False)
        return min((len(self._active) - 1) * self._each_seconds, self._most_seconds)
