"""Builds an environment for bubblewrap, as folders, with the host's own toolchains."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace

from execcritic_harness.environments import inference, reuse, sources, steps
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.interpreters import find_interpreter, find_toolchain
from execcritic_harness.sandbox.bubblewrap.mounts import HostImage
from execcritic_harness.sandbox.interface import ENV, VENV, Outcome, SandboxJob


async def build_on_host(
    request: BuildRequest, run: Callable[[HostImage, SandboxJob], Awaitable[Outcome]]
) -> Environment:
    """Installs Base in the request's folder. `run` runs a job that may write it and use the network."""
    folder, repo, settings = request.folder, request.repo, request.settings
    await asyncio.to_thread(sources.materialise, request.recipe, repo, settings)
    tracked = await asyncio.to_thread(steps.tracked_files, repo)
    full, wanted = inference.read(request)
    runner = request.runners[full.runner]
    # Every Base gets a Python, because agents edit files with it.
    interpreter, version = await find_interpreter(full.python or "3", settings)
    full.python = full.python and version
    tools, env, offline = [interpreter.prefix], {"VIRTUAL_ENV": VENV, "PATH": ENV["PATH"]}, dict[str, str]()
    for toolchain in runner.toolchains(repo):
        found = await find_toolchain(toolchain, wanted, settings)
        tools += found.paths
        env |= {**toolchain.caches, **found.env, "PATH": ":".join([*found.bins, env["PATH"]])}
        offline |= toolchain.offline
    # A task's own install, or a plug-in's, may leave anything among the dependencies.
    is_ours = not (request.recipe.install or full.runner in request.runners.plugins)
    reusable = full.snapshot_sha256 and is_ours and not request.update
    mark = (
        await asyncio.to_thread(reuse.mark_of, full, [interpreter.executable, *tools], repo)
        if reusable
        else ""
    )
    earlier = await asyncio.to_thread(reuse.seed, folder, mark) if mark else None
    for part in ("venv", *["caches"] * bool(runner.toolchains(repo))):
        (folder / part).mkdir(exist_ok=True)
    image = HostImage(folder, env, tools, [interpreter.site_packages])
    script = [
        steps.make_venv(request.recipe, str(interpreter.executable)),
        reuse.reinstalling(full) if earlier else full.install,
    ]
    draft = Environment(replace(image, env=env | offline), full, runner)
    built = await steps.make_base(
        functools.partial(run, image), request, draft, "\n".join(script), tracked, {}
    )
    if earlier:
        await asyncio.to_thread(reuse.share, folder, earlier)
    if mark:
        (folder / mark).touch()
    return built
