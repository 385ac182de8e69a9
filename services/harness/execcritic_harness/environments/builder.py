"""Builds each recipe once, into a cache keyed by content."""

import asyncio
import hashlib
import json
import subprocess
import tarfile
from pathlib import Path

from filelock import AsyncFileLock
from google.protobuf import json_format
from pydantic import TypeAdapter

from execcritic import telemetry
from execcritic.errors import require_space
from execcritic.rollouts import write_whole
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import inference, on_host
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox import files
from execcritic_harness.sandbox.bubblewrap import Bubblewrap
from execcritic_harness.sandbox.interface import Environment, Image, Sandbox

LAYOUT = 3
"""Part of the cache key. It changes whenever the same recipe would build something different."""

_IMAGE = TypeAdapter(Image)


class Environments:
    def __init__(self, sandbox: Sandbox, settings: Settings) -> None:
        self._sandbox = sandbox
        self._settings = settings
        self._builds = asyncio.Semaphore(settings.sandbox.parallel)

    async def get(self, recipe: Recipe) -> Environment:
        sandbox = self._settings.sandbox
        salt = f"{LAYOUT} {sandbox.backend} {sandbox.base_image}".encode()
        key = hashlib.sha256(salt + recipe.SerializeToString(deterministic=True)).hexdigest()[:32]
        folder = self._settings.cache / "environments" / key
        if built := await self._load(folder):
            return built
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(folder.with_suffix(".lock")), self._builds:
            if built := await self._load(folder):
                return built
            with telemetry.span("build environment", {telemetry.TIME: "sandbox"}):
                try:
                    built = await self._build(recipe, folder)
                except Exception:
                    require_space(folder.parent)
                    raise
                finally:
                    if not built:
                        await asyncio.to_thread(files.remove, folder)
        return built

    async def _build(self, recipe: Recipe, folder: Path) -> Environment:
        inference.check(recipe)
        require_space(folder)
        await asyncio.to_thread(files.remove, folder)
        await asyncio.to_thread(folder.mkdir)
        try:
            if isinstance(self._sandbox, Bubblewrap):
                built = await on_host.build(self._sandbox, recipe, folder, self._settings)
            elif self._settings.sandbox.backend == "kubernetes":
                from execcritic_harness.environments import in_kubernetes

                assert isinstance(self._sandbox, in_kubernetes.Kubernetes)
                built = await in_kubernetes.build(self._sandbox, recipe, folder, self._settings)
            else:
                from execcritic_harness.environments import in_docker

                assert isinstance(self._sandbox, in_docker.Docker)
                built = await in_docker.build(self._sandbox, recipe, folder, self._settings)
        except (tarfile.TarError, subprocess.TimeoutExpired) as error:
            raise BuildError(f"cannot unpack or fetch Base: {error}") from None
        facts = vars(built) | {
            "image": _IMAGE.dump_python(built.image, mode="json"),
            "recipe": json_format.MessageToDict(built.recipe),
        }
        write_whole(folder / "ready.json", json.dumps(facts).encode())
        return built

    async def _load(self, folder: Path) -> Environment | None:
        if not (folder / "ready.json").exists():
            return None
        facts = json.loads((folder / "ready.json").read_text())
        facts["image"] = _IMAGE.validate_python({**facts["image"], "folder": folder})
        facts["recipe"] = json_format.ParseDict(facts["recipe"], Recipe())
        return Environment(**facts) if await self._sandbox.holds(facts["image"]) else None
