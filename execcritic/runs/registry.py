"""All of a cluster's runs."""

from collections import deque

from execcritic.runs.state import Run
from execcritic.v1.events_pb2 import Event
from execcritic.v1.runs_pb2 import EPISODE_PHASE_DONE

SINGLES_KEPT = 100_000
"""How many episodes that were requested singly are remembered once they are done. Training makes millions."""


class RunRegistry:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        """Oldest first."""
        self.active: dict[str, Run] = {}
        """Those that are not done."""
        self._singles: deque[tuple[Run, str]] = deque()

    def apply(self, event: Event) -> None:
        if event.run_id not in self.runs:
            self.runs[event.run_id] = Run(event)
        run, name = self.runs[event.run_id], event.episode_id
        was_open = name in run.open or name not in run.attempts
        run.apply(event)
        if run.done:
            self.active.pop(run.id, None)
        else:
            self.active[run.id] = run
        if not run.submissions and was_open and name in run.attempts and name not in run.open:
            self._singles.append((run, name))
            if len(self._singles) > SINGLES_KEPT:
                self._forget(*self._singles.popleft())

    def was_played(self, run_id: str, episode_id: str) -> bool:
        """Says whether a harness has taken this episode to its end."""
        attempt = self.runs[run_id].attempts.get(episode_id) if run_id in self.runs else None
        return bool(attempt and attempt.report.phase == EPISODE_PHASE_DONE and not attempt.report.lost)

    def _forget(self, run: Run, episode_id: str) -> None:
        if not run.submissions:
            run.forget(episode_id)
            if not run.attempts:
                del self.runs[run.id]
