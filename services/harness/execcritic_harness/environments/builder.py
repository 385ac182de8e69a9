"""Builds each recipe once, into a cache keyed by content."""

import asyncio
import contextlib
import gc
import hashlib
import json
import subprocess
import tarfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from filelock import AsyncFileLock

from execcritic.errors import OperationalError, require_space
from execcritic.files import remove
from execcritic.service import tracing
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import progress
from execcritic_harness.environments.cache import BASES, READY, UPDATED, Cache
from execcritic_harness.environments.choice import Prover, choose
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.inference import MAX_READINGS
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.environments.updates import DependencyUpdate
from execcritic_harness.runners.registry import Runners
from execcritic_harness.sandbox.backend import Sandbox

LAYOUT = 11
"""Part of the cache key. It changes whenever the same recipe would build something different."""

ROOM_SECONDS = 5.0
"""How often a build that waits for room in the cache looks again."""

_NO_UPDATE = DependencyUpdate()


class Environments:
    def __init__(self, sandbox: Sandbox[Any], settings: Settings, prove: Prover) -> None:
        self.runners = Runners(settings.runners)
        self._cache = Cache(sandbox, settings, self.runners)
        self._sandbox = sandbox
        self._settings = settings
        self._prove = prove
        self._locks = WeakValueDictionary[Path, asyncio.Lock]()
        # An update never queues behind a Base, which may be waiting for that update's episode to end.
        self._builds = {kind: asyncio.Semaphore(settings.sandbox.parallel) for kind in (BASES, UPDATED)}

    async def get(
        self, recipe: Recipe, update: DependencyUpdate = _NO_UPDATE, reading: int = 0
    ) -> Environment:
        """Returns a recipe's environment, built if need be. With an update it is another, built anew.

        An update takes its Base's `reading`. It is safe from eviction while anything refers to its image.
        """
        is_inferred = recipe.WhichOneof("base") and not recipe.install
        readings = range(MAX_READINGS) if is_inferred and not update else [reading]
        folders = {number: self._folder(recipe, update, number) for number in readings}
        first = folders[readings[0]]
        async with progress.watching(first), self._locks.setdefault(first, asyncio.Lock()):
            if built := await self._load(folders):
                return built
            first.parent.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(first.with_suffix(".lock")):
                built = await self._load(folders) or await self._add(recipe, update, folders)
        await self._cache.evict()
        return built

    def _folder(self, recipe: Recipe, update: DependencyUpdate, reading: int) -> Path:
        sandbox = self._settings.sandbox
        salt = f"{LAYOUT} {sandbox.backend} {sandbox.base_image} {update.sha256} {reading}"
        salt += self.runners.cache_key(recipe)
        salt += json.dumps(sandbox.options, sort_keys=True, default=str) if sandbox.options else ""
        key = hashlib.sha256(salt.encode() + recipe.SerializeToString(deterministic=True)).hexdigest()[:32]
        return self._settings.cache / (UPDATED if update else BASES) / key

    async def _load(self, folders: Mapping[int, Path]) -> Environment | None:
        for folder in folders.values():
            if built := await self._cache.load(folder):
                return built
        return None

    async def _add(
        self, recipe: Recipe, update: DependencyUpdate, folders: Mapping[int, Path]
    ) -> Environment:
        self.runners.check(recipe)
        first, *rest = folders.values()
        with progress.reporting(first) as report:
            report("waiting for other builds")
            async with self._builds[first.parent.name], contextlib.AsyncExitStack() as held:
                report("tidying the cache")
                if not await self._cache.evict() and not update:
                    await self._await_room(report)
                made: dict[Path, Environment] = {}

                async def build(reading: int) -> Environment:
                    if (folder := folders[reading]) in rest:
                        await held.enter_async_context(AsyncFileLock(folder.with_suffix(".lock")))
                    held.push_async_callback(self._drop_unless_stored, folder, made)
                    report("fetching Base")
                    request = BuildRequest(
                        recipe, update, folder, self.runners, self._settings, report, reading
                    )
                    made[folder] = replace(await self._build(request), given=recipe, reading=reading)
                    return made[folder]

                chosen = await (choose(build, self._prove, report) if rest else build(*folders))
                return await self._cache.store(chosen)

    async def _await_room(self, report: Callable[[str], None]) -> None:
        sandbox = self._settings.sandbox
        full = f"the environments in use take over {sandbox.cache_mb} MiB"
        deadline = time.monotonic() + sandbox.build_seconds
        while time.monotonic() < deadline:
            # An episode that has ended may still refer to its environment, from a cycle.
            gc.collect()
            if await self._cache.evict():
                return
            report(f"waiting for room, since {full} (sandbox.cache_mb)")
            await asyncio.sleep(ROOM_SECONDS)
        raise OperationalError(f"{full}. Raise sandbox.cache_mb, or run fewer tasks at once.")

    async def _build(self, request: BuildRequest) -> Environment:
        folder = request.folder
        with tracing.span("build environment", {tracing.TIME: "sandbox"}):
            try:
                require_space(folder)
                await asyncio.to_thread(remove, folder)
                await asyncio.to_thread(folder.mkdir)
                return await self._sandbox.build(request)
            except Exception as error:
                require_space(folder.parent)
                if isinstance(error, tarfile.TarError | subprocess.TimeoutExpired):
                    raise BuildError(f"cannot unpack or fetch Base: {error}") from None
                raise

    async def _drop_unless_stored(self, folder: Path, made: dict[Path, Environment]) -> None:
        built = made.pop(folder, None)
        if not (built and (folder / READY).exists()):
            if built:
                with contextlib.suppress(OperationalError):
                    await self._sandbox.discard(built.image)
            await asyncio.to_thread(remove, folder)
