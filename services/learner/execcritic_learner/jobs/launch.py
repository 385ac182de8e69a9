"""One start of a job: how a node launches it, and how its processes say why it ended. It loads no torch."""

import asyncio
import importlib.util
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, Field

from execcritic.errors import OperationalError
from execcritic.files import remove, write_whole
from execcritic.v1.services_pb2 import JobEnded

STOP_SECONDS = 20
"""How long a rank has to stop before torchrun kills it."""
STOPPED = JobEnded(status=3, detail="the job was stopped")

# torch's threads spin while they wait for each other. On cores that sandboxes share, that starves them all.
SHORT_SPIN = {"GOMP_SPINCOUNT": "5000"}


def require_torch() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "deepspeed", "peft", "uvicorn"))):
        raise OperationalError('the learner is not installed. In a clone, run `pip install ".[learner]"`.')


class LaunchSpec(BaseModel):
    folder: Path
    ranks: int
    nodes: int = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def scratch(self) -> Path:
        """The folder in which its processes meet and leave their reports."""
        return self.folder / f".launch-{self.id}"

    def prepare(self) -> None:
        """Makes the scratch folder, and removes those of earlier launches."""
        for earlier in self.folder.glob(".launch-*"):
            remove(earlier)
        self.scratch.mkdir()

    def log(self, node: int) -> Path:
        return self.folder / (f"job.{node}.log" if node else "job.log")

    def ranks_of(self, node: int) -> range:
        each = self.ranks // self.nodes
        return range(node * each, (node + 1) * each)

    def command(self, module: str, *arguments: str) -> list[str]:
        """Returns the command that runs a module for this launch, and is killed when its parent ends."""
        python = [sys.executable, "-P", "-u", "-m", module]
        return ["setpriv", "--pdeathsig", "KILL", *python, self.model_dump_json(), *arguments]

    async def spawn(self, node: int, env: Mapping[str, str]) -> asyncio.subprocess.Process:
        """Starts this node's torchrun."""
        (self.scratch / f"joined-{node}").touch()
        with self.log(node).open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *self.command("execcritic_learner.jobs.torchrun", str(node)),
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def has_joined(self, node: int) -> bool:
        return (self.scratch / f"joined-{node}").exists()

    def report(self, rank: int, ended: JobEnded) -> None:
        """Records why a rank is about to exit."""
        write_whole(self.scratch / f"ended-{rank}", ended.SerializeToString())

    def report_lost(self, ranks: Iterable[int], detail: str) -> None:
        """Records that these ranks are gone, unless one of them said why, or others were lost before."""
        if not any((self.scratch / name).exists() for name in ("lost", *(f"ended-{rank}" for rank in ranks))):
            write_whole(self.scratch / "lost", JobEnded(status=3, detail=detail).SerializeToString())

    def outcome(self) -> JobEnded | None:
        """Returns the first cause: a loss, or else the earliest report, after which the rest fail."""
        reports = sorted(self.scratch.glob("ended-*"), key=lambda file: file.stat().st_mtime_ns)
        first = next((file for file in (self.scratch / "lost", *reports) if file.exists()), None)
        return JobEnded.FromString(first.read_bytes()) if first else None
