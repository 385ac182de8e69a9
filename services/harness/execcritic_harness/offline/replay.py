"""Runs recorded episodes again, and says where each first differs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable

from execcritic.logs import Episode, Log
from execcritic.settings import Settings
from execcritic_harness.environments import snapshots
from execcritic_harness.execution.executor import Executor
from execcritic_harness.offline.rerun import first_difference
from execcritic_harness.sandbox.locate import open_sandbox


async def replay(
    log: Log,
    names: Iterable[str],
    settings: Settings,
    outputs: bool,
    progress: Callable[[str, str | None], None],
) -> list[bool]:
    """Returns whether each episode differs. `progress` is given each one's id and first difference."""
    pending, verdicts = (e for e in map(log.episode, names) if not e.state.spec.imported_from), []

    async def work(executor: Executor) -> None:
        for episode in pending:
            store_base(log, episode, settings)
            difference = await first_difference(executor, episode, outputs)
            progress(episode.id, difference)
            verdicts.append(bool(difference))

    async with open_executor(settings) as executor:
        workers = [asyncio.create_task(work(executor)) for _ in range(settings.sandbox.parallel)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
    return verdicts


def store_base(log: Log, episode: Episode, settings: Settings) -> None:
    """Copies a local Base from the log to the store, where a build looks for it."""
    if (path := log.base_file(sha256 := episode.state.task.recipe.snapshot_sha256)).exists():
        snapshots.put_base(settings, sha256, path)


@contextlib.asynccontextmanager
async def open_executor(settings: Settings) -> AsyncIterator[Executor]:
    async with open_sandbox(settings) as sandbox:
        yield Executor(sandbox, settings)
