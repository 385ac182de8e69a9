"""Looking after a run that no command is following."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from execcritic.client.connect import Harness, connect_existing
from execcritic.client.driver import other_attempt
from execcritic.client.stream import Feed, with_retries
from execcritic.client.upload import download_base
from execcritic.errors import InputError
from execcritic.files import replacing
from execcritic.logs import Log
from execcritic.logs.outputs import write_outputs
from execcritic.logs.store import LogWriter, Rollout, RolloutLog
from execcritic.protocol.names import ID_PATTERN
from execcritic.protocol.results import masked
from execcritic.settings import Settings
from execcritic.v1 import services_pb2 as api
from execcritic_cli.render.progress import phase_of


async def load(settings: Settings) -> str:
    async with connect_existing(settings) as harness:
        now = (await harness.stub.GetHarnessStatus(api.GetHarnessStatusRequest(), timeout=30)).load
    return f"The harness at {harness.address}: {now.running} episodes running, {now.waiting} waiting."


async def status(folder: Path, settings: Settings) -> str:
    return (
        f"Run {RolloutLog(folder).run_id}. {tally(rollout for _, rollout in await _latest(folder, settings))}"
    )


async def fetch(
    folder: Path, settings: Settings, wait: bool = False, run_id: str = ""
) -> Mapping[str, Rollout]:
    if run_id and not re.fullmatch(ID_PATTERN, run_id):
        raise InputError(f"{run_id!r} is no run's id. Give the one that `run --detach` printed.")
    if not run_id or (folder / "run.json").exists():
        held = RolloutLog(folder).run_id
        if run_id not in ("", held):
            raise InputError(f"{folder} holds the run {held}. Give --run a new folder.")
    async with connect_existing(settings) as harness:
        with contextlib.closing(LogWriter(folder, run_id)) as log:
            feed = Feed(harness, log, from_beginning=not log.rollouts, may_move=False)
            with contextlib.closing(feed):
                await feed.catch_up()
                unfinished = {name for name, rollout in log.rollouts.items() if not rollout.complete}
                while wait and unfinished:
                    names = {event.episode_id for event in await feed.read()}
                    unfinished -= {name for name in names if log.rollouts[name].complete}
            if not log.rollouts:
                raise InputError(f"{harness.address} has no run {log.run_id}. Check --run and --cluster.")
            for name in [name for name in log.rollouts if other_attempt(name, 1) in log.rollouts]:
                log.supersede(name)
            write_outputs(log, settings.rewards)
            await _fetch_bases(harness, log)
            return log.rollouts


async def cancel(folder: Path, episode: str | None, settings: Settings) -> int:
    rollouts, log = await _latest(folder, settings), Log(folder)
    wanted = set(log.matching(episode))
    names = [name for name, rollout in rollouts if name in wanted and not rollout.state.ended]
    async with connect_existing(settings) as harness:
        for name in names:
            request = api.CancelEpisodeRequest(
                run_id=log.run_id, episode_id=name, reason="cancelled by command"
            )
            await with_retries(functools.partial(harness.stub.CancelEpisode, request), harness)
    return len(names)


def tally(rollouts: Iterable[Rollout]) -> str:
    phases = Counter(
        ("masked" if masked(one.state) else "finished") if one.complete else phase_of(one.state)
        for one in rollouts
    )
    return f"Episodes: {phases.total()}" + "".join(f", {n} {phase}" for phase, n in sorted(phases.items()))


async def _latest(folder: Path, settings: Settings) -> Iterable[tuple[str, Rollout]]:
    """A log that another command is writing is as new as can be."""
    log = RolloutLog(folder)
    try:
        with FileLock(folder / ".lock", blocking=False):
            pass
    except Timeout:
        return ((name, log.rollout(name)) for name in log.episode_ids())
    return (await fetch(folder, settings)).items()


async def _fetch_bases(harness: Harness, log: LogWriter) -> None:
    for sha256 in {rollout.state.task.recipe.snapshot_sha256 for rollout in log.rollouts.values()}:
        if re.fullmatch("[0-9a-f]{64}", sha256) and not (path := log.base_file(sha256)).exists():
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as file:
                await download_base(harness.stub, sha256, file)
