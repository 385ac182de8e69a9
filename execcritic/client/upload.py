"""Gives tasks to a harness."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from execcritic.client.plans import Plan, PlannedTask
from execcritic.client.snapshots import snapshot
from execcritic.errors import InputError
from execcritic.git.run import GitError, git
from execcritic.protocol.names import content_sha256
from execcritic.service.rpc import call_each
from execcritic.v1 import services_pb2 as api


def registrations(plan: Plan, folder: Path, *outputs: Path) -> list[api.RegisterTaskRequest]:
    """Makes a request for each task, and adds the task's episodes, with its hashes, to the plan's spec.

    Snapshots of local Bases go in `folder`, and leave `outputs` out.
    """
    paths, private = {one.row.environment.path for one in plan.tasks}, {*outputs, *plan.private}
    snapshots = {path: snapshot(Path(path), folder, private) for path in sorted(paths) if path}
    requests = []
    for one in plan.tasks:
        _refuse_committed_answers(one)
        task = one.row.task(snapshots.get(one.row.environment.path, ""))
        hashes = content_sha256(task), content_sha256(one.answers) if one.answers else ""
        for episode in one.episodes:
            episode.task_sha256, episode.answers_sha256 = hashes
        plan.spec.episodes.extend(one.episodes)
        requests.append(api.RegisterTaskRequest(task=task, answers=one.answers))
    return requests


def _refuse_committed_answers(task: PlannedTask) -> None:
    """Raises if the task's own file is in its Base. A commit is fetched whole, with nothing left out."""
    row, commit = task.row, task.row.environment.base_commit or task.row.base_commit
    if not (task.answers and (repo := Path(row.environment.git)).is_absolute()):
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


async def register_all(harness: Any, requests: Sequence[api.RegisterTaskRequest], folder: Path) -> None:
    """Uploads the Bases that the folder holds, and registers the tasks."""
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
