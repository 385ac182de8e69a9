"""Stores a run's events as files, readable with no broker. `docs/reference/logs.md` gives the format."""

import hashlib
import io
import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from google.protobuf import json_format, proto
from google.protobuf.message import DecodeError

from execcritic.errors import InputError
from execcritic.files import write_whole
from execcritic.logs.spool import Spool
from execcritic.private import make_private
from execcritic.protocol.decide import awaits_judgement
from execcritic.protocol.fold import fold
from execcritic.protocol.names import ID_PATTERN
from execcritic.protocol.state import State
from execcritic.reading import read_file
from execcritic.v1.events_pb2 import Event
from execcritic.v1.services_pb2 import Cursor

FORMAT = 1


@dataclass
class Rollout:
    """One episode, as far as the log has it."""

    state: State = field(default_factory=State)
    _seen: set[bytes] = field(default_factory=set)
    _turns: set[tuple[str, int]] = field(default_factory=set)

    def add(self, event: Event) -> bool:
        """Folds an event in, and returns False if it had it already."""
        digest = hashlib.sha256(event.SerializeToString(deterministic=True)).digest()
        if digest in self._seen:
            return False
        self._seen.add(digest)
        self._turns.update((turn.seat, turn.step) for turn in turns_in(event))
        self.state = fold(self.state, event)
        return True

    @property
    def complete(self) -> bool:
        """Topics are read side by side, so an ending can arrive before the turns that led to it."""
        state = self.state
        if not state.ended or not state.requested or awaits_judgement(state):
            return False
        return all(
            (seat.name, turn) in self._turns for seat in state.seats.values() for turn in range(seat.turns)
        )


class States(Mapping[str, State]):
    """The states of some rollouts, each looked up when it is asked for."""

    def __init__(self, rollouts: Mapping[str, Rollout], names: Iterable[str]) -> None:
        self._rollouts = rollouts
        self._names = dict.fromkeys(names)

    def __getitem__(self, name: str) -> State:
        if name not in self._names:
            raise KeyError(name)
        return self._rollouts[name].state

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def turns_in(event: Event) -> list[Event]:
    """Returns the agent's turn that an event is, or those that a fork's request brings with it."""
    return [one for one in (event, *event.episode_requested.past) if one.HasField("turn_taken")]


def is_log(folder: Path) -> bool:
    return (folder / "run.json").exists()


def log_folders(folder: Path) -> list[Path]:
    """Finds a log, the logs of a live training job or those of an archive. It may find none."""
    globs = ["run.json"] if is_log(folder) else ["*/run.json", "rollouts/*/run.json"]
    return [path.parent for glob in globs for path in sorted(folder.glob(glob))]


class RolloutLog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._header: dict[str, Any] = json.loads(read_file(folder / "run.json"))
            self.run_id: str = self._header["run_id"]
            readable = self._header["format"] <= FORMAT and re.fullmatch(ID_PATTERN, self.run_id)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{folder} is not a rollout log ({error}). Give a folder that --out wrote."
            ) from None
        if not readable:
            raise InputError(f"{folder} was written by a later ExecCritic. Upgrade to read it.")

    def episode_ids(self) -> list[str]:
        names = os.listdir(events) if (events := self.folder / "events").is_dir() else ()
        return sorted(name.removesuffix(".pb") for name in names if name.endswith(".pb"))

    def events(self, episode_id: str) -> Iterator[Event]:
        return (event for event, _ in self._records(episode_id))

    def rollout(self, episode_id: str) -> Rollout:
        rollout = Rollout()
        for event in self.events(episode_id):
            rollout.add(event)
        return rollout

    def unread_bytes(self, episode_id: str) -> int:
        """Returns the length of a last record that was cut short."""
        whole = max((end for _, end in self._records(episode_id)), default=0)
        return self.events_file(episode_id).stat().st_size - whole

    def base_file(self, sha256: str) -> Path:
        return self.folder / "bases" / f"{sha256}.tar.gz"

    def events_file(self, episode_id: str) -> Path:
        return self.folder / "events" / f"{episode_id}.pb"

    def was_superseded(self, episode_id: str) -> bool:
        return (self.folder / "events" / "superseded" / f"{episode_id}.pb").exists()

    def holds(self, path: Path) -> bool:
        """Says whether a path is the log's header or lies among its events."""
        return any(
            path.resolve().is_relative_to((self.folder / name).resolve()) for name in ("events", "run.json")
        )

    def _records(self, episode_id: str) -> Iterator[tuple[Event, int]]:
        """Yields each event and where it ends.

        A last record that a crash or a full disk cut short is left out.
        """
        path = self.events_file(episode_id)
        stream = io.BytesIO(data := path.read_bytes())
        while True:
            try:
                event = proto.parse_length_prefixed(Event, stream)
            except (DecodeError, ValueError, OverflowError):
                if stream.tell() >= len(data):
                    return
                raise InputError(
                    f"{path} is damaged in the record that ends at byte {stream.tell()}. "
                    "Restore it, or remove it."
                ) from None
            if event is None:
                return
            yield event, stream.tell()


class LogWriter(RolloutLog):
    """Opens a log to add to it, making it if need be. One process at a time can."""

    def __init__(self, folder: Path, run_id: str = "") -> None:
        if is_log(folder):
            super().__init__(folder)
        elif folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(
                f"{folder} holds other files. Give --out a new or empty folder, or an earlier log."
            )
        make_private(folder)
        self._lock = FileLock(folder / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another command is writing {folder}. Wait for it, or choose another --out."
            ) from None
        if not is_log(folder):
            _create(folder, run_id or uuid.uuid4().hex[:16])
        super().__init__(folder)
        make_private(folder / "events")
        (folder / "events" / "superseded").mkdir(exist_ok=True)
        for partial in folder.glob("bases/.*partial"):
            partial.unlink()
        self.rollouts = Spool[Rollout](folder)
        """Only the unfinished ones are in memory."""
        for name in self.episode_ids():
            self._keep(name, self._recover(name))

    def close(self) -> None:
        self._lock.release()

    @property
    def cursor(self) -> Cursor:
        return json_format.ParseDict(self._header.get("cursor", {}), Cursor())

    def append(self, events: Iterable[Event], cursor: Cursor) -> list[Event]:
        """Returns the events that are new. The cursor moves only once they are on disk."""
        fresh: list[Event] = []
        records: defaultdict[str, io.BytesIO] = defaultdict(io.BytesIO)
        touched: dict[str, Rollout] = {}
        for given in events:
            name = given.episode_id
            if not re.fullmatch(ID_PATTERN, name) or (
                name not in self.rollouts and self.was_superseded(name)
            ):
                continue
            if name not in touched:
                touched[name] = self.rollouts.get(name) or Rollout()
            # A copy, because a part of a message keeps the whole of it in memory.
            if touched[name].add(event := Event.FromString(given.SerializeToString())):
                fresh.append(event)
                proto.serialize_length_prefixed(event, records[name])
        for name, record in records.items():
            with self.events_file(name).open("ab") as file:
                file.write(record.getvalue())
                file.flush()
                os.fsync(file.fileno())
            self._keep(name, touched[name])
        self._header["cursor"] = json_format.MessageToDict(cursor)
        write_whole(self.folder / "run.json", json.dumps(self._header).encode())
        return fresh

    def supersede(self, episode_id: str) -> None:
        """Sets an attempt aside, so that a new one can take its place in the results."""
        self.events_file(episode_id).rename(self.folder / "events" / "superseded" / f"{episode_id}.pb")
        del self.rollouts[episode_id]

    def superseded(self) -> Iterator[tuple[str, Rollout]]:
        paths = (self.folder / "events" / "superseded").glob("*.pb")
        return ((path.stem, self.rollout(f"superseded/{path.stem}")) for path in paths)

    def _keep(self, episode_id: str, rollout: Rollout) -> None:
        self.rollouts[episode_id] = rollout
        if rollout.complete:
            self.rollouts.spill(episode_id)

    def _recover(self, episode_id: str) -> Rollout:
        rollout, size = Rollout(), 0
        for event, end in self._records(episode_id):
            rollout.add(event)
            size = end
        if self.events_file(episode_id).stat().st_size > size:
            os.truncate(self.events_file(episode_id), size)
        return rollout


def _create(folder: Path, run_id: str) -> None:
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")
    write_whole(folder / "run.json", json.dumps({"format": FORMAT, "run_id": run_id}).encode())
