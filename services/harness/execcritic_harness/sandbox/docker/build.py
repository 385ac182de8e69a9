"""Builds an environment for Docker, as an image."""

import asyncio
from dataclasses import replace
from pathlib import Path

from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import in_container, steps
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.environments.updates import Update
from execcritic_harness.sandbox.docker.sandbox import Docker as Docker
from execcritic_harness.sandbox.docker.sandbox import DockerWorkspace
from execcritic_harness.sandbox.interface import Environment, Image, Job

REPOSITORY = "execcritic-environment"


async def build(
    sandbox: Docker, recipe: Recipe, update: Update, folder: Path, settings: Settings
) -> Environment:
    name, seconds = await in_container.choose_image(recipe, folder, settings), settings.sandbox.build_seconds
    base = await asyncio.to_thread(sandbox.engine.inspect, name)
    if base is None and (failure := await asyncio.to_thread(sandbox.engine.pull, name)):
        raise BuildError(f"cannot pull {name}: {failure}. Check the name, or `docker login`.")
    config = (base or await asyncio.to_thread(sandbox.engine.inspect, name) or {}).get("Config") or {}
    stock = Image(
        folder, dict(entry.partition("=")[::2] for entry in config.get("Env") or ()), reference=name
    )
    workspace = DockerWorkspace(sandbox, stock, building=True)
    try:
        built = await in_container.provision(
            workspace, recipe, update, stock, config.get("WorkingDir") or "", seconds
        )
        await steps.succeed(workspace.run, "handing Base over", Job(in_container.HAND_OVER, seconds))
        reference = await asyncio.to_thread((await workspace.container()).commit, REPOSITORY, folder.name)
    finally:
        await workspace.close()
    return replace(built, image=replace(built.image, reference=reference))
