"""Giving tasks to a harness."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from execcritic.client.plans import Job
from execcritic.client.snapshots import snapshot
from execcritic.errors import InputError
from execcritic.git.run import GitError, git
from execcritic.protocol.names import content_sha256
from execcritic.service.rpc import call_each
from execcritic.v1 import services_pb2 as api


def registrations(jobs: Sequence[Job], folder: Path, *outputs: Path) -> Iterator[api.RegisterTaskRequest]:
    """One for each job, whose specs get the hashes. Snapshots go in `folder`, and leave `outputs` out."""
    paths = {job.row.environment.path for job in jobs}
    own = {*outputs, *(path for listed in {job.own for job in jobs} for path in listed)}
    snapshots = {path: snapshot(Path(path), folder, own) for path in sorted(paths) if path}
    for job in jobs:
        _refuse_committed_answers(job)
        task = job.row.task(snapshots.get(job.row.environment.path, ""))
        hashes = content_sha256(task), content_sha256(job.answers) if job.answers else ""
        for spec in job.specs:
            spec.task_sha256, spec.answers_sha256 = hashes
        yield api.RegisterTaskRequest(task=task, answers=job.answers)


def _refuse_committed_answers(job: Job) -> None:
    """A commit is fetched whole, so nothing can be left out of it."""
    row, commit = job.row, job.row.environment.base_commit or job.row.base_commit
    if not (job.answers and (repo := Path(row.environment.git)).is_absolute()):
        return
    for path in (path for path in map(Path.resolve, row.files) if repo in path.parents):
        name = f":(literal){path.relative_to(repo)}"
        with contextlib.suppress(GitError):  # It finds nothing.
            git(
                repo,
                "grep",
                "--quiet",
                "--fixed-strings",
                "-e",
                json.dumps(row.instance_id),
                commit,
                "--",
                name,
            )
            raise InputError(
                f"the Base of {row.instance_id} is a commit that holds that task, in {path}. "
                "Give a `base_commit` from before it was added, or give the folder as `path`."
            )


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
