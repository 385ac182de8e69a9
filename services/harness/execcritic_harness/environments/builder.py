"""Builds each recipe once, into a cache keyed by content."""

import asyncio
import contextlib
import hashlib
import json
import subprocess
import tarfile
import time
from dataclasses import replace
from pathlib import Path

from filelock import AsyncFileLock, FileLock, Timeout
from google.protobuf import json_format
from pydantic import TypeAdapter

from execcritic.errors import require_space
from execcritic.files import remove, write_whole
from execcritic.service import tracing
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import inference
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.environments.updates import Update
from execcritic_harness.sandbox.bubblewrap import build as on_host
from execcritic_harness.sandbox.bubblewrap.sandbox import Bubblewrap
from execcritic_harness.sandbox.interface import Environment, Image, Project, Sandbox

LAYOUT = 4
"""Part of the cache key. It changes whenever the same recipe would build something different."""

UPDATED_SECONDS = 2 * 3600
"""How long an environment with a patch's dependencies outlasts its last use."""

_UPDATED, _NO_UPDATE = "updated-environments", Update()
_IMAGE = TypeAdapter(Image)


class Environments:
    def __init__(self, sandbox: Sandbox, settings: Settings) -> None:
        self._sandbox = sandbox
        self._settings = settings
        self._builds = asyncio.Semaphore(settings.sandbox.parallel)

    async def get(self, recipe: Recipe, update: Update = _NO_UPDATE) -> Environment:
        """With an update, it is another environment, built from the start."""
        sandbox = self._settings.sandbox
        salt = f"{LAYOUT} {sandbox.backend} {sandbox.base_image} {update.sha256}".encode()
        key = hashlib.sha256(salt + recipe.SerializeToString(deterministic=True)).hexdigest()[:32]
        folder = self._settings.cache / (_UPDATED if update else "environments") / key
        if built := await self._load(folder):
            return built
        folder.parent.mkdir(parents=True, exist_ok=True)
        if update:
            await self._evict(folder.parent)
        async with AsyncFileLock(folder.with_suffix(".lock")), self._builds:
            if built := await self._load(folder):
                return built
            with tracing.span("build environment", {tracing.TIME: "sandbox"}):
                try:
                    built = await self._build(recipe, update, folder)
                except Exception:
                    require_space(folder.parent)
                    raise
                finally:
                    if not built:
                        await asyncio.to_thread(remove, folder)
        return built

    async def _build(self, recipe: Recipe, update: Update, folder: Path) -> Environment:
        inference.check(recipe)
        require_space(folder)
        await asyncio.to_thread(remove, folder)
        await asyncio.to_thread(folder.mkdir)
        try:
            if isinstance(self._sandbox, Bubblewrap):
                built = await on_host.build(self._sandbox, recipe, update, folder, self._settings)
            elif self._settings.sandbox.backend == "kubernetes":
                from execcritic_harness.sandbox.kubernetes import build as in_kubernetes

                assert isinstance(self._sandbox, in_kubernetes.Kubernetes)
                built = await in_kubernetes.build(self._sandbox, recipe, update, folder, self._settings)
            else:
                from execcritic_harness.sandbox.docker import build as in_docker

                assert isinstance(self._sandbox, in_docker.Docker)
                built = await in_docker.build(self._sandbox, recipe, update, folder, self._settings)
        except (tarfile.TarError, subprocess.TimeoutExpired) as error:
            raise BuildError(f"cannot unpack or fetch Base: {error}") from None
        facts = vars(built) | {
            "image": _IMAGE.dump_python(built.image, mode="json"),
            "projects": list(map(vars, built.projects)),
            "given": json_format.MessageToDict(recipe),
            "recipe": json_format.MessageToDict(built.recipe),
        }
        write_whole(folder / "ready.json", json.dumps(facts).encode())
        return replace(built, given=recipe)

    async def _evict(self, parent: Path) -> None:
        for folder in await asyncio.to_thread(_idle, parent):
            with contextlib.suppress(Timeout), FileLock(folder.with_suffix(".lock"), blocking=False):
                if built := await self._load(folder):
                    await self._sandbox.discard(built.image)
                await asyncio.to_thread(remove, folder)

    async def _load(self, folder: Path) -> Environment | None:
        if not (folder / "ready.json").exists():
            return None
        if folder.parent.name == _UPDATED:
            (folder / "ready.json").touch()
        facts = json.loads((folder / "ready.json").read_text())
        facts["image"] = _IMAGE.validate_python({**facts["image"], "folder": folder})
        facts["projects"] = [Project(**project) for project in facts["projects"]]
        facts |= {key: json_format.ParseDict(facts[key], Recipe()) for key in ("recipe", "given")}
        return Environment(**facts) if await self._sandbox.holds(facts["image"]) else None


def _idle(parent: Path) -> list[Path]:
    found = []
    for mark in parent.glob("*/ready.json"):
        with contextlib.suppress(FileNotFoundError):
            found += [mark.parent] if mark.stat().st_mtime < time.time() - UPDATED_SECONDS else []
    return found
