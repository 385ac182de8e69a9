"""Puts a recipe's Base in a folder. Nothing of the project's runs here."""

import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from execcritic import package_index
from execcritic.errors import OperationalError
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import GitCommit, Recipe, Sdist
from execcritic_harness.environments import snapshots


class BuildError(OperationalError):
    """An environment cannot be built from its recipe."""


def materialise(recipe: Recipe, repo: Path, settings: Settings) -> None:
    match recipe.WhichOneof("base"):
        case "sdist":
            _sdist(recipe.sdist, repo)
        case "git":
            _git(recipe.git, repo, settings.sandbox.build_seconds)
        case "snapshot_sha256":
            with (
                snapshots.open_base(settings, recipe.snapshot_sha256) as file,
                tarfile.open(fileobj=file) as tar,
            ):
                unpack(tar, repo)
        case _:
            raise BuildError(
                "the task's Base is only an image, which needs Docker. Give --sandbox docker, "
                "or give its `environment` an `sdist`, `path` or `git`."
            )
    # History could hold the fix.
    for folder, folders, _ in os.walk(repo):
        if ".git" in folders and not os.path.islink(f"{folder}/.git"):
            folders.remove(".git")
            shutil.rmtree(f"{folder}/.git")


def unpack(tar: tarfile.TarFile, repo: Path) -> None:
    repo.mkdir()
    tar.extractall(repo, filter=_as_ours)


def _as_ours(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
    """Filters as `data` does, but lets a symbolic link point anywhere, since it resolves in the sandbox."""
    if member.issym():
        return tarfile.tar_filter(member, path).replace(uid=os.getuid(), gid=os.getgid(), uname="", gname="")
    return tarfile.data_filter(member, path)


def _sdist(sdist: Sdist, repo: Path) -> None:
    try:
        filename, data = package_index.download(sdist.requirement, sdist=True)
    except package_index.DownloadError as error:
        raise BuildError(f"{error}. Check the name, the version, and the network.") from None
    if sdist.sha256 and (digest := hashlib.sha256(data).hexdigest()) != sdist.sha256:
        raise BuildError(f"the sdist of {sdist.requirement} has SHA-256 {digest}, not {sdist.sha256}.")
    with tempfile.TemporaryDirectory(dir=repo.parent) as scratch:
        (archive := Path(scratch, "sdist" + Path(filename).suffix)).write_bytes(data)
        if archive.suffix == ".zip":
            shutil.unpack_archive(archive, Path(scratch, "files"))
        else:
            with tarfile.open(archive) as tar:
                unpack(tar, Path(scratch, "files"))
        top = list(Path(scratch, "files").iterdir())
        (top[0] if len(top) == 1 and not top[0].is_symlink() else top[0].parent).rename(repo)


def _git(base: GitCommit, repo: Path, seconds: int) -> None:
    """Checks the commit out. `git archive` would drop what is marked export-ignore, often the tests."""
    repo.mkdir()
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    for arguments in (
        ["init", "-q", "--template="],
        ["fetch", "-q", "--depth=1", "--no-tags", "--", base.url, base.commit],
        ["-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null", "checkout", "-q", "FETCH_HEAD"],
    ):
        done = subprocess.run(
            ["git", *arguments], cwd=repo, env=env, capture_output=True, timeout=seconds, check=False
        )
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-500:]
            raise BuildError(f"cannot fetch {base.commit} from {base.url}: {said}. Check both.")
