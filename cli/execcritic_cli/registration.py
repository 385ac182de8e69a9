"""Giving tasks to a harness."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from execcritic.protocol.names import content_sha256
from execcritic.rpc import call_each
from execcritic.v1 import services_pb2 as api
from execcritic_cli.plans import Job
from execcritic_cli.snapshots import snapshot


def registrations(jobs: Sequence[Job], folder: Path) -> Iterator[api.RegisterTaskRequest]:
    """One for each job, whose specs get the hashes. Snapshots of local Bases go in `folder`."""
    paths = {job.row.environment.path for job in jobs}
    snapshots = {path: snapshot(Path(path), folder) for path in paths if path}
    for job in jobs:
        task = job.row.task(snapshots.get(job.row.environment.path, ""))
        hashes = content_sha256(task), content_sha256(job.answers) if job.answers else ""
        for spec in job.specs:
            spec.task_sha256, spec.answers_sha256 = hashes
        yield api.RegisterTaskRequest(task=task, answers=job.answers)


async def register(harness: Any, request: api.RegisterTaskRequest, folder: Path) -> None:
    await register_all(harness, [request], folder)


async def register_all(harness: Any, requests: Sequence[api.RegisterTaskRequest], folder: Path) -> None:
    """A Base that the folder lacks is left to the harness's store."""
    for sha256 in {request.task.recipe.snapshot_sha256 for request in requests}:
        if (base := folder / "bases" / f"{sha256}.tar.gz").exists():
            await harness.UploadBase(_pieces(base))
    await call_each(harness.RegisterTask, requests)


async def download_base(harness: Any, sha256: str, file: BinaryIO) -> None:
    async for response in harness.DownloadBase(api.DownloadBaseRequest(sha256=sha256)):
        file.write(response.piece)


def _pieces(path: Path) -> Iterator[api.UploadBaseRequest]:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            yield api.UploadBaseRequest(piece=piece)
