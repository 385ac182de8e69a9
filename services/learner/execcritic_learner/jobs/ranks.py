"""The processes of a job's ranks on this machine."""

import asyncio
import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field

# torch's threads spin while they wait for each other. On cores that sandboxes share, that starves them all.
SHORT_SPIN = {"GOMP_SPINCOUNT": "5000"}


def has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


class World(BaseModel):
    """One start of a job."""

    folder: Path
    ranks: int
    nodes: int = 1
    start_id: int = Field(default_factory=lambda: uuid.uuid4().int)


async def spawn(world: World, node: int, env: Mapping[str, str]) -> list[asyncio.subprocess.Process]:
    local, cores = world.ranks // world.nodes, len(os.sched_getaffinity(0))
    defaults = {
        "OMP_NUM_THREADS": str(max(cores // local, 1)),
        "TOKENIZERS_PARALLELISM": "false",
        **SHORT_SPIN,
    }
    if not has_gpu():
        defaults |= {"DS_ACCELERATOR": "cpu"} | ({"GLOO_SOCKET_IFNAME": "lo"} if world.nodes == 1 else {})
    # DeepSpeed looks for ninja on PATH.
    search = f"{Path(sys.executable).parent}{os.pathsep}{env.get('PATH', os.defpath)}"
    given = {"PATH": search, "WORLD_SIZE": str(world.ranks), "LOCAL_SIZE": str(local)}
    # The ranks meet through a file. On a CPU, DeepSpeed names its shared memory after these two.
    given |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(world.start_id % 60_000)}
    with (world.folder / (f"job.{node}.log" if node else "job.log")).open("ab") as log:
        return [
            await asyncio.create_subprocess_exec(
                *(
                    "setpriv",
                    "--pdeathsig",
                    "KILL",
                    sys.executable,
                    "-m",
                    "execcritic_learner.jobs.worker",
                    world.folder,
                ),
                env={**defaults, **env, **given, "RANK": str(node * local + rank), "LOCAL_RANK": str(rank)},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            for rank in range(local)
        ]


def kill(processes: list[asyncio.subprocess.Process]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
