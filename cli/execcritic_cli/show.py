"""`execcritic show`: a log's episodes, or one of them in full. It needs no broker."""

import json
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import json_format

from execcritic.errors import InputError
from execcritic.protocol.fold import fold
from execcritic.protocol.state import State
from execcritic.rollouts import RolloutLog
from execcritic.v1.events_pb2 import Event
from execcritic_cli.narration import narrate, outcome
from execcritic_cli.terminal import out, say


def show(folder: Path, episode: str | None, as_json: bool) -> None:
    log = RolloutLog(folder)
    every = log.episode_ids()
    names = [n for n in every if episode in (None, n, n.partition(".")[0])] or [
        n for n in every if n.startswith(episode or "")
    ]
    if not names:
        raise InputError(
            f"{folder} has no episode {episode or 'yet'}. `execcritic show {folder}` lists them."
        )
    if as_json:
        for event in (event for name in names for event in log.events(name)):
            print(json.dumps(json_format.MessageToDict(event, preserving_proto_field_name=True)))
    elif len(names) == 1:
        for event, state in _story(list(log.events(names[0]))):
            for line in narrate(event, state, full=True):
                out.print(line)
    else:
        for name in names:
            rollout = log.rollout(name)
            out.print(outcome(name, rollout.state)) if rollout.complete else say(f"{name}  unfinished", "dim")


def _story(events: list[Event]) -> Iterator[tuple[Event, State]]:
    """The events that count, with each reply just before its step, and the judge's word last."""
    replies = {(e.seat, e.step): e for e in reversed(events) if e.HasField("turn_taken")}
    state = State()
    for event in sorted(events, key=lambda event: event.HasField("episode_judged")):
        if event.HasField("turn_taken") or (after := fold(state, event)) is state:
            continue
        state = after
        if event.HasField("turn_executed") and (reply := replies.get((event.seat, event.turn_executed.turn))):
            yield reply, state
        yield event, state
