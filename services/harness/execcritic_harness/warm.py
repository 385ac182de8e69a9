"""Runs tests in forks of a runner that has already started, wherever that gives what a cold start would."""

import asyncio
import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError

from execcritic.settings import SandboxSettings
from execcritic_harness import patches
from execcritic_harness.runners.runner import Run, Runner, Split
from execcritic_harness.sandbox.bubblewrap import Bubblewrap
from execcritic_harness.sandbox.forking import START_SECONDS, ForkServer, UnfitError
from execcritic_harness.sandbox.interface import Image, Job, Outcome, SandboxError

# Native code can read a file unseen, and a runner can ask after these names unseen.
_MAY_CHANGE = re.compile(r".*\.(py|md|rst|txt)")
_NEVER_NEW = re.compile(r"conftest\.py|__init__\.py|.*\.(ini|cfg|pth|pyc|so)|(pyproject|\.?pytest)\.toml")

log = logging.getLogger(__name__)


class Trail(BaseModel):
    """What a server has learnt of the repository. Paths count from its root."""

    imported: list[str]
    read: frozenset[str]
    asked: frozenset[str]
    """Whether these exist."""
    listed: frozenset[str]

    def is_outdated_by(self, path: str, base: Path, is_test: bool) -> bool:
        """Leaves aside that it may have been imported."""
        file = PurePosixPath(path)
        new = [part for part in (file, *file.parents) if not os.path.lexists(base / part)]
        if path in self.read or any(str(part) in self.asked for part in new):
            return True
        # Runners list the folders of tests as they start, but look for the tests themselves later.
        return bool(new) and str(new[-1].parent) in self.listed and not (is_test and new == [file])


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
        self._servers: dict[object, _Server] = {}
        """The one that was used last comes last."""
        sandbox.on_close(self.close)

    async def run(
        self, image: Image, runner: Runner, run: Run, applied: Sequence[bytes], seconds: float
    ) -> Outcome | None:
        """None if the tests must start cold."""
        plan = await asyncio.to_thread(_plan, image, runner, run, applied)
        outcome = plan and await self._run(image, runner, run, *plan, seconds)
        self.counts["cold"] += not outcome
        return outcome

    async def _run(
        self,
        image: Image,
        runner: Runner,
        run: Run,
        split: Split,
        changes: Mapping[str, patches.File],
        seconds: float,
        stop: str = "",
    ) -> Outcome | None:
        key = (image.folder, tuple(split.words), stop)
        server = self._servers.pop(key, None) or self._start(key, image, runner, run, split, stop)
        self._servers[key] = server
        server.users += 1
        if len(self._servers) > self._limits.fork_servers:
            self._retire(next(iter(self._servers)))
        try:
            trail, tests = await asyncio.shield(server.trail), runner.of_files
            if not trail or any(trail.is_outdated_by(p, image.repo, bool(tests([p]))) for p in changes):
                return None
            swaps = [path for path in trail.imported if path in changes]
            # The asserts of a bundle's files are rewritten as they are imported.
            if set(swaps) & set(run.test_files) or (stop and swaps):
                return None
            edits = hash(tuple((path, changes[path]) for path in swaps))
            if edits not in server.unfit:
                launch = runner.launch(replace(run, notes={"selectors": split.selectors, "swaps": swaps}))
                outcome = await server.process.run(Job("", seconds, {}, launch.files, ("report",)), changes)
                self.counts["stopped early" if stop else "swapped" if swaps else "forked"] += 1
                return outcome
        except UnfitError:
            server.unfit.add(edits)
        except SandboxError as error:
            log.warning("starting cold: %s", error)
            if self._servers.get(key) is server:
                self._retire(key)
            return None
        finally:
            server.users -= 1
            if self._servers.get(key) is not server:
                _close_if_idle(server)
        return await self._run(image, runner, run, split, changes, seconds, stop=swaps[0])

    def _start(self, key: object, image: Image, runner: Runner, run: Run, split: Split, stop: str) -> _Server:
        process = ForkServer(self._sandbox, image, self._limits)
        notes = {"stand_ins": split.stand_ins, "stop": stop}
        launch = runner.launch(Run(split.words, (), run.base, canary="", key="", notes=notes))

        async def start() -> Trail | None:
            try:
                job = Job(launch.script, START_SECONDS, launch.env, launch.files)
                return Trail.model_validate_json(await process.start(job))
            except (SandboxError, OSError, ValidationError) as error:
                log.info("no fork server for %s: %s", " ".join(split.words), error)
                process.close()
                return None

        self.counts["servers"] += 1
        expiry = asyncio.get_running_loop().call_later(self._limits.fork_server_seconds, self._retire, key)
        return _Server(process, asyncio.create_task(start()), expiry)

    def _retire(self, key: object) -> None:
        server = self._servers.pop(key)
        server.expiry.cancel()
        _close_if_idle(server)

    def close(self) -> None:
        for key in list(self._servers):
            self._retire(key)


def _close_if_idle(server: _Server) -> None:
    if not server.users:
        server.trail.cancel()
        server.process.close()


def _plan(
    image: Image, runner: Runner, run: Run, applied: Sequence[bytes]
) -> tuple[Split, dict[str, patches.File]] | None:
    split = None if (image.folder / "caches").exists() else runner.split(run)
    changes = patches.written(b"".join(applied), image.repo) if split else None
    if not split or changes is None:
        return None
    for path in map(PurePosixPath, changes):
        exists = os.path.lexists(image.repo / path)
        safe = _MAY_CHANGE.fullmatch(path.name) if exists else not _NEVER_NEW.fullmatch(path.name)
        if not safe or "-info/" in str(path):
            return None
    return split, changes
