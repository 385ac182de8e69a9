"""Builds an environment for bubblewrap, as folders, with the host's own toolchains."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace

from execcritic_harness.environments import inference, sources, steps, toolchains
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.interpreters import find_interpreter
from execcritic_harness.sandbox.bubblewrap.mounts import HostImage
from execcritic_harness.sandbox.interface import ENV, VENV, Outcome, SandboxJob


async def build_on_host(
    request: BuildRequest, run: Callable[[HostImage, SandboxJob], Awaitable[Outcome]]
) -> Environment:
    """Installs Base in the request's folder. `run` runs a job that may write it and use the network."""
    folder, repo, settings = request.folder, request.repo, request.settings
    await asyncio.to_thread(sources.materialise, request.recipe, repo, settings)
    tracked = await asyncio.to_thread(steps.tracked_files, repo)
    full = inference.complete(request)
    runner = request.runners[full.runner]
    # Every Base gets a Python, because agents edit files with it.
    interpreter, version = await find_interpreter(full.python or "3", settings)
    full.python = full.python and version
    (folder / "venv").mkdir()
    tools, env, offline = [interpreter.prefix], {"VIRTUAL_ENV": VENV, "PATH": ENV["PATH"]}, dict[str, str]()
    for toolchain in runner.toolchains(repo):
        (folder / "caches").mkdir(exist_ok=True)
        found = await asyncio.to_thread(toolchains.find, toolchain)
        tools += found.paths
        env |= {**toolchain.caches, **found.env, "PATH": ":".join([*found.bins, env["PATH"]])}
        offline |= toolchain.offline
    image = HostImage(folder, env, tools, [interpreter.site_packages])
    script = f"{steps.make_venv(request.recipe, str(interpreter.executable))}\n{full.install}"
    draft = Environment(replace(image, env=env | offline), full, runner)
    return await steps.make_base(functools.partial(run, image), request, draft, script, tracked, {})
