"""Reading rollout logs, an episode at a time. `docs/api.md` has examples."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from execcritic.agent.chat import request_message
from execcritic.errors import InputError
from execcritic.logs.store import Rollout, RolloutLog, turns_in
from execcritic.protocol import results
from execcritic.protocol.fold import fold
from execcritic.protocol.names import REPAIR_SEAT, Role, role_of
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.v1.episodes_pb2 import ENDING_TEST_DISPUTED
from execcritic.v1.events_pb2 import Event, TurnTaken

STEP_KINDS = (
    *("episode_started", "environment_prepared", "turn_executed"),
    *("bundle_gated", "round_checked", "episode_ended"),
)

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """An event of the harness's that counts."""

    number: int
    """Its place among the episode's steps, from 0. `show` prints it, and `fork` and `shell` take it."""
    event: Event
    before: State
    after: State
    turn: Event | None
    """The agent's turn that it runs."""


class Episode:
    def __init__(self, episode_id: str, events: Iterable[Event]) -> None:
        self.id = episode_id
        rollout = Rollout()
        self.events = [event for event in events if rollout.add(event)]
        self.state = rollout.state
        self.complete = rollout.complete

    def first(self, kind: str) -> Event | None:
        return next((event for event in self.events if event.HasField(kind)), None)  # type: ignore[arg-type]

    @cached_property
    def _taken(self) -> dict[tuple[str, int], Event]:
        return {(turn.seat, turn.step): turn for event in reversed(self.events) for turn in turns_in(event)}

    @cached_property
    def steps(self) -> list[Step]:
        """Topics are read side by side, so what came from the others is folded in where it was used."""
        steps: list[Step] = []
        state = State()
        for event in filter(None, map(self.first, ("episode_requested", "oracle_chosen"))):
            state = fold(state, event)
        for event in (event for event in self.events if event.WhichOneof("kind") in STEP_KINDS):
            ran = event.HasField("turn_executed")
            turn = self._taken.get((event.seat, event.turn_executed.turn)) if ran else None
            before = fold(state, turn) if turn else state
            if (after := fold(before, event)) is not before:
                steps.append(Step(len(steps), event, before, after, turn))
                state = after
        return steps

    def step(self, number: int | None) -> Step:
        """The last one, for None."""
        if not self.steps or not 0 <= (number or 0) < len(self.steps):
            raise InputError(
                f"{self.id} has {len(self.steps)} steps, from 0. `execcritic show` numbers them."
            )
        return self.steps[-1 if number is None else number]

    def turns(self, seat: str) -> list[TurnTaken]:
        """Those that were run. One that the episode ended before is no part of it."""
        count = self.state.seats[seat].turns if seat in self.state.seats else 0
        return [self._taken[seat, n].turn_taken for n in range(count) if (seat, n) in self._taken]

    def chat(self, seat: str, turn: int | None = None) -> Json:
        """`messages` and `tools` in OpenAI's form. With `turn`, what was sent then, and the reply."""
        turns = self.turns(seat)
        if turn is not None and not 0 <= turn < len(turns):
            have = ", ".join(f"{name} has {one.turns}" for name, one in self.state.seats.items())
            raise InputError(f"{self.id} has no turn {turn} of {seat}. Turns count from 0, and {have}.")
        kept = [one for one in turns if not one.stop] if turn is None else turns[: turn + 1]
        said = (m for one in kept for m in (*one.inputs, *([one.reply] if one.HasField("reply") else ())))
        tools = json.loads(turns[0].tools or "[]") if turns else []
        return {"messages": [request_message(message) for message in said], "tools": tools}

    def succeeded(self, seat: str) -> bool:
        """A test with Q = 1, or a patch that resolves. An import with no label is taken at its word."""
        state = self.state
        if state.spec.imported_from and not state.judged:
            return not state.seats[seat].detail
        if seat == REPAIR_SEAT:
            if not (state.judged and state.judged.last.resolved):
                return False
            # A fall-back that saved the episode from its revisions is not the agent's doing.
            repair = state.seats[seat]
            return repair.ending == ENDING_TEST_DISPUTED or state.submitted is repair.rounds[-1]
        frozen = state.seats[seat].frozen
        scores = state.judged.bundles if state.judged else ()
        return any(frozen and s.bundle_sha256 == frozen.bundle_sha256 and s.passes_on_gold for s in scores)

    def sft_examples(self, roles: Collection[Role], only_successes: bool) -> Iterator[tuple[str, Json]]:
        """What SFT takes: each seat and its chat."""
        for seat in (seat for seat in self.state.seats if role_of(seat) in roles):
            if (self.succeeded(seat) or not only_successes) and (chat := self.chat(seat))["messages"]:
                yield seat, chat

    def result(self, rewards: RewardSettings | None = None) -> results.Result:
        """Its test reward is that of a group of one. `Log.results` knows the group."""
        if not self.state.ended:
            raise InputError(f"{self.id} has not ended. Check `complete` first.")
        return results.result(self.id, self.state, rewards or RewardSettings())


class Log(RolloutLog):
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(Path(folder))

    def __iter__(self) -> Iterator[Episode]:
        """The finished episodes."""
        return (episode for name in self.episode_ids() if (episode := self.episode(name)).complete)

    def episode(self, episode_id: str) -> Episode:
        return Episode(episode_id, self.events(episode_id))

    def matching(self, wanted: str | None) -> list[str]:
        """The ids that an id, its start or a task's id stands for. All of them, for None."""
        every = self.episode_ids()
        names = [name for name in every if wanted in (None, name, name.partition(".")[0])]
        if not (names := names or [name for name in every if name.startswith(wanted or "")]):
            raise InputError(
                f"{self.folder} has no episode {wanted or 'yet'}. `execcritic show {self.folder}` lists them."
            )
        return names

    def only(self, wanted: str | None) -> Episode:
        if len(names := self.matching(wanted)) > 1:
            raise InputError(f"{len(names)} episodes match, such as {names[0]} and {names[1]}. Name one.")
        return self.episode(names[0])

    def results(self, rewards: RewardSettings | None = None) -> list[results.Result]:
        """The rows of `results.jsonl`, under these reward settings."""
        return results.results(((one.id, one.state) for one in self), rewards or RewardSettings())


def log_with(folder: Path, wanted: str | None) -> Log:
    """The log in `folder` that holds an episode."""
    logs = find_logs(folder)
    having = [log for log in logs if any(name.startswith(wanted or "") for name in log.episode_ids())]
    if len(having) > 1:
        raise InputError(f"{len(having)} logs match, such as {having[0].folder}. Name one, or an episode.")
    return (having or logs)[0]


def find_logs(folder: Path) -> list[Log]:
    """A log, the logs of a live training job, or those of an archive."""
    return [Log(found) for found in log_folders(folder) or [folder]]


def log_folders(folder: Path) -> list[Path]:
    """Where those logs are. It opens none, and may find none."""
    globs = ["run.json"] if (folder / "run.json").exists() else ["*/run.json", "rollouts/*/run.json"]
    return [path.parent for glob in globs for path in sorted(folder.glob(glob))]


def require_played(episode: Episode) -> None:
    if episode.state.spec.imported_from:
        raise InputError(
            f"{episode.id} was imported, so it has no Base. To go on from its patch, give `run` its task "
            "and the log's predictions.jsonl as --patches."
        )
