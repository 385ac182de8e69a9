"""Opens the sandbox back end that the settings name. There is no unsandboxed fallback."""

import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

from execcritic import extras, plugins
from execcritic.errors import InputError, require_space
from execcritic.settings import Settings
from execcritic_harness.sandbox.backend import Sandbox

BUILT_IN = {
    "bubblewrap": "execcritic_harness.sandbox.bubblewrap.sandbox:Bubblewrap",
    "docker": "execcritic_harness.sandbox.docker.sandbox:Docker",
    "kubernetes": "execcritic_harness.sandbox.kubernetes.sandbox:Kubernetes",
}


@contextlib.asynccontextmanager
async def open_sandbox(settings: Settings) -> AsyncIterator[Sandbox[Any]]:
    """Yields a sandbox that has just been seen to work."""
    require_space(settings.home, settings.cache)
    async with _load(settings.sandbox.backend).open(settings) as sandbox:
        yield sandbox


def _load(name: str) -> type[Sandbox[Any]]:
    if name in extras.OPTIONAL:
        extras.require(name)
    found = plugins.load("sandbox.backend", name, BUILT_IN)
    if not (isinstance(found, type) and issubclass(found, Sandbox)):
        raise InputError(
            f"sandbox.backend names {name}. Name a subclass of execcritic_harness.extend.Sandbox."
        )
    lacking = sorted(found.__abstractmethods__) if inspect.isabstract(found) else []
    lacking += [] if hasattr(found, "image_type") else ["image_type"]
    if lacking:
        raise InputError(
            f"{name}, which sandbox.backend names, is not complete. Give it {', '.join(lacking)}."
        )
    return found
