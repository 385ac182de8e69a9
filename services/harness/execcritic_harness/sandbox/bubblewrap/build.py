"""Builds an environment for bubblewrap, as folders, with the host's own toolchains."""

import asyncio
import functools
from dataclasses import replace
from pathlib import Path

from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import inference, sources, steps, toolchains
from execcritic_harness.environments.interpreters import find_interpreter
from execcritic_harness.environments.updates import Update
from execcritic_harness.sandbox.bubblewrap.sandbox import Bubblewrap
from execcritic_harness.sandbox.interface import ENV, VENV, Environment, Image


async def build(
    sandbox: Bubblewrap, recipe: Recipe, update: Update, folder: Path, settings: Settings
) -> Environment:
    repo = Image(folder).repo
    await asyncio.to_thread(sources.materialise, recipe, repo, settings)
    tracked = await asyncio.to_thread(steps.tracked_files, repo)
    full = inference.complete(recipe, repo)
    # Every Base gets a Python, because agents edit files with it.
    interpreter, version = await find_interpreter(full.python or "3", settings)
    full.python = full.python and version
    (folder / "venv").mkdir()
    tools, env, offline = [interpreter.prefix], {"VIRTUAL_ENV": VENV, "PATH": ENV["PATH"]}, dict[str, str]()
    for toolchain in toolchains.needed(full.runner, repo):
        (folder / "caches").mkdir(exist_ok=True)
        found = await asyncio.to_thread(toolchains.find, toolchain)
        tools += found.paths
        env |= {**toolchain.caches, **found.env, "PATH": ":".join([*found.bins, env["PATH"]])}
        offline |= toolchain.offline
    image = Image(folder, env, tools, [interpreter.site_packages])
    run = functools.partial(sandbox.build, image)
    script = f"{steps.make_venv(recipe, str(interpreter.executable))}\n{full.install}"
    draft = Environment(replace(image, env=env | offline), full)
    return await steps.make_base(run, draft, script, update, tracked, {}, settings.sandbox.build_seconds)
