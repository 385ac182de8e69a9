"""Runs tests in forks of a runner that has already started, wherever that gives what a cold start would."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from execcritic.settings import SandboxSettings
from execcritic_harness.fork_plans import Plan, plan_for
from execcritic_harness.fork_plans import Trail as Trail
from execcritic_harness.runners.runner import Run, Runner
from execcritic_harness.sandbox.bubblewrap import Bubblewrap
from execcritic_harness.sandbox.forking import START_SECONDS, ForkServer, UnfitError
from execcritic_harness.sandbox.interface import Image, Job, Outcome, SandboxError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Kind:
    """Runs of one kind share a server."""

    image: Path
    words: tuple[str, ...]
    imports: tuple[str, ...] = ()
    """What it imports on behalf of the test file."""
    stop: str = ""
    """The module before which it waits, if it does not go on to the tests."""


@dataclass
class _Server:
    process: ForkServer
    trail: asyncio.Task[Trail | None]
    """None if it could not start."""
    expiry: asyncio.TimerHandle
    users: int = 0
    unfit: set[int] = field(default_factory=set)


class WarmRuns:
    def __init__(self, sandbox: Bubblewrap, limits: SandboxSettings) -> None:
        self.counts = Counter[str]()
        """Of servers started, and of runs by the way that they took."""
        self._sandbox = sandbox
        self._limits = limits
        self._servers: dict[_Kind, _Server] = {}
        """The one that was used last comes last."""
        sandbox.on_close(self.close)

    async def run(
        self, image: Image, runner: Runner, run: Run, applied: Sequence[bytes], seconds: float
    ) -> Outcome | None:
        """None if the tests must start cold."""
        plan = await asyncio.to_thread(plan_for, image, runner, run, applied)
        outcome = (
            await self._run(plan, _Kind(image.folder, tuple(plan.split.words)), seconds) if plan else None
        )
        self.counts["cold"] += not outcome
        return outcome

    async def _run(self, plan: Plan, kind: _Kind, seconds: float) -> Outcome | None:
        server = self._servers.pop(kind, None) or self._start(plan, kind)
        self._servers[kind] = server
        server.users += 1
        if len(self._servers) > self._limits.fork_servers:
            self._retire(next(iter(self._servers)))
        try:
            trail = await asyncio.shield(server.trail)
            swaps = plan.swaps(trail) if trail else None
            if not trail or swaps is None or (kind.stop and swaps):
                return None
            imports = () if kind.imports or kind.stop else plan.imports(trail)
            if imports and (outcome := await self._run(plan, replace(kind, imports=imports), seconds)):
                return outcome
            edits = hash(tuple((path, plan.changes[path]) for path in swaps))
            if edits not in server.unfit:
                outcome = await server.process.run(plan.job(swaps, seconds), plan.changes)
                self.counts["stopped early" if kind.stop else "swapped" if swaps else "forked"] += 1
                return outcome
        except UnfitError:
            server.unfit.add(edits)
        except SandboxError as error:
            log.warning("starting cold: %s", error)
            if self._servers.get(kind) is server:
                self._retire(kind)
            return None
        finally:
            server.users -= 1
            if self._servers.get(kind) is not server:
                _close_if_idle(server)
        # The plain server waits before the imports of the test file already.
        return None if kind.imports else await self._run(plan, replace(kind, stop=(swaps or [])[0]), seconds)

    def _start(self, plan: Plan, kind: _Kind) -> _Server:
        process = ForkServer(self._sandbox, plan.image, self._limits)
        notes = {"stand_ins": plan.split.stand_ins, "stop": kind.stop, "imports": kind.imports}
        launch = plan.runner.launch(Run(kind.words, (), plan.run.base, canary="", key="", notes=notes))

        async def start() -> Trail | None:
            try:
                job = Job(launch.script, START_SECONDS, launch.env, launch.files)
                return Trail.model_validate_json(await process.start(job))
            except (SandboxError, OSError, ValidationError) as error:
                log.info("no fork server for %s: %s", " ".join(kind.words), error)
                process.close()
                return None

        self.counts["servers"] += 1
        expiry = asyncio.get_running_loop().call_later(self._limits.fork_server_seconds, self._retire, kind)
        return _Server(process, asyncio.create_task(start()), expiry)

    def _retire(self, kind: _Kind) -> None:
        server = self._servers.pop(kind)
        server.expiry.cancel()
        _close_if_idle(server)

    def close(self) -> None:
        for kind in list(self._servers):
            self._retire(kind)


def _close_if_idle(server: _Server) -> None:
    if not server.users:
        server.trail.cancel()
        server.process.close()
