"""A seeded run under kills, freezes and a failing model, beside a calm run of the same episodes.

`value` is how many episodes differ. The exit status is 1 if that, or any other count of harm, is not 0.
"""

import argparse
import asyncio
import contextlib
import ctypes
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import psutil
from rigs import stories
from rigs.model import Json, ModelServer

from execcritic.logs.store import RolloutLog
from execcritic.protocol.names import role_of
from execcritic.stack.local import KAFKA, SERVICES
from support import PROJECT, finish, read_rows, wait_until, write_rows, write_tree
from support.replicas import SESSION_SECONDS, Fleet

PR_SET_CHILD_SUBREAPER = 36
PATIENCE_SECONDS = 600
HARMS = ("value", "lost", "scored_twice", "asked_again", "processes_left", "sandboxes_left", "left_open")


class Model:
    def __init__(self, seed: int, failing: float = 0) -> None:
        self.asked: defaultdict[stories.Key, list[float]] = defaultdict(list)
        self.answered: set[stories.Key] = set()
        self.failures = Counter[str]()
        self.allowed = sys.maxsize
        """Later turns are held back, so that the run cannot end before its last fault."""
        self._seed, self._failing, self._chance = seed, failing, random.Random(seed)

    async def __call__(self, request: Json) -> Json | int | None:
        self.asked[key := stories.key_of(request)].append(time.time())
        if self._chance.random() < self._failing:
            status = (429, 500, None)[self.failures.total() % 3]
            self.failures[str(status or "cut")] += 1
            return status
        await asyncio.sleep(self._chance.random() * self._failing * 3)
        while len(self.answered) >= self.allowed:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        self.answered.add(key)
        return stories.reply(request, self._seed)


class Storm:
    def __init__(self, fleet: Fleet, arguments: list[object], seed: int) -> None:
        self.done = Counter[str]()
        self._fleet, self._arguments, self._chance = fleet, arguments, random.Random(seed)
        self._command = fleet.cli.start(*arguments, **fleet.env)
        self._down: dict[tuple[str, int], float] = {}
        self._frozen: dict[tuple[str, int], float] = {}

    def rage(self, faults: list[tuple[str, str]], model: Model, turns: int) -> None:
        """The faults are spread evenly over the turns, and may overlap."""
        self._chance.shuffle(faults)
        pace = turns / (len(faults) + 2)
        for number, (what, kind) in enumerate(faults, 1):
            model.allowed, member = (
                int((number + 1) * pace) + 1,
                (kind, self._chance.randrange(2) * (kind != KAFKA)),
            )
            self._until(lambda due=number * pace: len(model.answered) >= due)
            if kind != "command":
                self._until(lambda m=member: self._fleet.serving(m) and m not in self._frozen)
            print(f"turn {len(model.answered)} of {turns}: {what} {kind}", flush=True)
            self._strike(what, member)
        model.allowed = sys.maxsize
        self._until(lambda: self._command.poll() is not None and not self._down and not self._frozen)
        print(self._command.communicate()[0][-600:])

    def _strike(self, what: str, member: tuple[str, int]) -> None:
        self.done[f"{what} {member[0]}"] += 1
        if member[0] == "command":
            self._command.kill()
            finish(self._command, -9)
            self._command = self._fleet.cli.start(*self._arguments, **self._fleet.env)
        elif what == "freeze":
            self._fleet.children[member].process().suspend()
            self._frozen[member] = time.monotonic() + 2 * SESSION_SECONDS
        else:
            self._fleet.kill(member)
            long = member[0] != KAFKA and self._chance.random() < 0.25
            self._down[member] = time.monotonic() + (1.5 * SESSION_SECONDS if long else 0)

    def _until(self, condition: Any) -> None:
        wait_until(lambda: self._tend() or condition(), PATIENCE_SECONDS)

    def _tend(self) -> None:
        for member in [member for member, until in self._down.items() if until < time.monotonic()]:
            del self._down[member]
            self._fleet.start(member)
        for member in [member for member, until in self._frozen.items() if until < time.monotonic()]:
            del self._frozen[member]
            self._fleet.children[member].process().resume()
        self.done.update(f"exit {kind}" for kind, _ in self._fleet.revive())


def outcomes(folder: Path) -> dict[str, list[object]]:
    """By task: its rows of the results, and each command with what it printed."""
    log, found = RolloutLog(folder), defaultdict(list)
    for row in read_rows(folder / "results.jsonl"):
        turns: dict[tuple[str, int], object] = {}
        for event in log.events(row.pop("episode_id")):
            if event.HasField("turn_executed"):
                ran = event.turn_executed
                turns.setdefault((event.seat, ran.turn), ([*ran.calls], [*ran.results], ran.change))
        found[row["instance_id"]].append((row, turns))
    return found


def repeats(folder: Path, model: Model) -> dict[str, int]:
    """A turn is known to be recorded once the harness has run it."""
    log, again, twice = RolloutLog(folder), 0, len(list(folder.glob("events/superseded/*")))
    for name in log.episode_ids():
        task, ran, judged = log.rollout(name).state.spec.instance_id, {}, 0
        for event in log.events(name):
            judged += event.HasField("episode_judged")
            if event.HasField("turn_executed"):
                key = (task, role_of(event.seat), event.turn_executed.turn)
                ran.setdefault(key, event.time.ToMilliseconds() / 1000)
        again += sum(asked > at for key, at in ran.items() for asked in model.asked[key])
        twice += judged > 1
    return {"asked_again": again, "judged_again": twice}


def leftovers(fleet: Fleet) -> dict[str, int]:
    """Orphans come to this process, so all that is left over is among its children."""
    ours = {child.pid for child in fleet.children.values()}
    strays = 0
    for process in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            strays += process.pid not in ours and process.status() != psutil.STATUS_ZOMBIE
    return {
        "processes_left": strays,
        "sandboxes_left": len(list(fleet.folder.glob("*/workspaces/*/*/private"))),
        "left_open": len(fleet.uncommitted()),
    }


def reap() -> None:
    """Each sandbox leaves an orphan for init, whose place this process has taken."""
    while True:
        for process in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if process.status() == psutil.STATUS_ZOMBIE and process.name() in ("bwrap", "unshare"):
                    process.wait(0)
        time.sleep(1)


def measure(folder: Path, episodes: int, faults: list[tuple[str, str]], seed: int) -> dict[str, Any]:
    tasks = write_rows(
        folder / "tasks.jsonl", *stories.story_rows(write_tree(folder / "calc", PROJECT), episodes)
    )
    run: list[object] = ["run", tasks, "--model", "scripted", "--max-revisions", 1, "--workers", 12, "--out"]
    calm, failing = Model(seed), Model(seed, failing=0.1)
    with ModelServer(calm) as server, Fleet(folder, model_url=server.url) as fleet:
        started = time.monotonic()
        finish(fleet.cli.start(*run, folder / "calm", **fleet.env), seconds=3600)
        server.script, calmed = failing, time.monotonic()
        storm = Storm(fleet, [*run, folder / "storm"], seed)
        storm.rage(faults, failing, len(calm.answered))
        seconds = {"calm_seconds": round(calmed - started), "storm_seconds": round(time.monotonic() - calmed)}
        wait_until(lambda: fleet.revive() or all(map(fleet.serving, fleet.members)), PATIENCE_SECONDS)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not any(leftovers(fleet).values()), 60)
        left = leftovers(fleet)
    wanted, found = outcomes(folder / "calm"), outcomes(folder / "storm")
    return {
        "value": sum(found[task] != outcome for task, outcome in wanted.items()),
        "episodes": len(wanted),
        "lost": sum(not found[task] for task in wanted),
        "scored_twice": sum(len(found[task]) > 1 for task in wanted),
        **repeats(folder / "storm", failing),
        **left,
        "turns": len(calm.answered),
        "calls": sum(map(len, failing.asked.values())),
        "endings": Counter(row["ending"] for row in read_rows(folder / "calm/results.jsonl")),
        "faults": dict(sorted(storm.done.items())),
        "model_failures": failing.failures,
        **seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--kills", type=int, default=12, help="Of each service. Half as many of the broker.")
    parser.add_argument(
        "--short", action="store_true", help="6 episodes, one kill of each kind and a freeze."
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder for the logs.")
    given = parser.parse_args()
    episodes, kills = (6, 1) if given.short else (given.episodes, given.kills)
    faults = [("kill", kind) for kind in (*SERVICES * kills, *[KAFKA] * -(-kills // 2))]
    faults += [("freeze", kind) for kind in (SERVICES[:1] if given.short else SERVICES)]
    faults += [("kill", "command")] * (kills // 4)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    threading.Thread(target=reap, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.keep or Path(scratch)).mkdir(exist_ok=True)
        result = measure(folder.resolve(), episodes, faults, given.seed)
    print(json.dumps(result))
    sys.exit(any(result[harm] for harm in HARMS))


if __name__ == "__main__":
    main()
