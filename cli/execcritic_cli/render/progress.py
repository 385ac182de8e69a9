"""Live progress, and the summary at a run's end."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

from rich import progress

from execcritic.protocol.results import result
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.v1.events_pb2 import Event
from execcritic_cli.render.events import narrate, outcome
from execcritic_cli.render.terminal import out, plain, say


class Progress:
    """One episode is told step by step. Many get a line each, under a bar if there is a terminal."""

    def __init__(self, total: int, step_by_step: bool) -> None:
        self._total = total
        self._done = 0
        self._draw_at = 0.0
        self._step_by_step = step_by_step
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.MofNCompleteColumn(),
            progress.BarColumn(20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=out,
            transient=True,
            disable=not out.is_terminal,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *unused: object) -> None:
        if out.is_terminal:
            self._bar.stop()

    def event(self, event: Event, state: State) -> None:
        for line in narrate(event, state, full=False) if self._step_by_step else ():
            out.print(line)

    def running(self, states: Iterable[State] | Mapping[str, State]) -> None:
        if not out.is_terminal or time.monotonic() < self._draw_at:
            return
        states = states.values() if isinstance(states, Mapping) else states
        self._draw_at, phases = time.monotonic() + 0.2, Counter(map(phase_of, states))
        self._bar.update(
            self._task, description=", ".join(f"{n} {phase}" for phase, n in sorted(phases.items()))
        )

    def finished(self, name: str, state: State) -> None:
        self._done += 1
        self._bar.advance(self._task)
        if not self._step_by_step:
            out.print(plain(f"[{self._done}/{self._total}] ", "dim") + outcome(name, state))


def phase_of(state: State) -> str:
    if state.ended:
        return "being judged"
    return "playing" if state.environment else "building" if state.started else "waiting"


def summarise(states: Mapping[str, State], rewards: RewardSettings) -> None:
    every = [replace(result(name, state, rewards), patch=None) for name, state in states.items()]
    rows = [row for row in every if not row.masked]
    say(
        f"\nEpisodes: {len(every)}"
        + (f", of which {len(every) - len(rows)} masked" if len(rows) < len(every) else ""),
        "bold",
    )
    revised = any(len(row.verdicts or ()) > 1 for row in rows)
    counts: dict[str, list[bool | None]] = {
        "Tests frozen": [row.fails_on_base for row in rows],
        "Tests that also pass on Gold": [
            bool(row.passes_on_gold) if row.test_reward is not None else None for row in rows
        ],
        "Patches that pass their frozen test": [
            row.verdicts[-1] == "PASS" for row in rows if row.bundle_sha256 and row.verdicts
        ],
        "Resolved at Round 0": [row.round0_resolved for row in rows if revised],
        "Resolved": [row.resolved for row in rows],
    }
    for title, facts in counts.items():
        if known := [fact for fact in facts if fact is not None]:
            say(f"{title}: {sum(known)} of {len(known)}")
    if accuracies := [row.balanced_accuracy for row in rows if row.balanced_accuracy is not None]:
        say(f"Mean balanced accuracy: {sum(accuracies) / len(accuracies):.3f} over {len(accuracies)}")
    if faults := Counter(row.test_fault for row in rows if row.test_fault):
        say("Tests of no use: " + ", ".join(f"{count} by {name}" for name, count in faults.most_common()))
    endings = Counter(row.ending for row in every)
    say("Endings: " + ", ".join(f"{name} {count}" for name, count in endings.most_common()))
