"""Puts a recipe's Base in a folder. Nothing of the project's runs here."""

import contextlib
import hashlib
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from execcritic import package_index
from execcritic.errors import OperationalError
from execcritic.git import tags
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import GitCommit, Recipe, Sdist
from execcritic_harness.environments import snapshots

MAX_SUBMODULES = 100

_DATE, _TAG = "committed", "tag"

log = logging.getLogger(__name__)


class BuildError(OperationalError):
    """An environment cannot be built from its recipe."""


class InstallError(BuildError):
    """One way to install a project has failed, and another may work."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = " ".join((cause or message).split())
        """On one line."""


def date_of(repo: Path) -> datetime | None:
    """Returns when the Base in a folder was committed, if it is a commit."""
    noted = repo.with_name(_DATE)
    return datetime.fromtimestamp(int(noted.read_text()), UTC) if noted.exists() else None


def tag_of(repo: Path) -> str:
    """Returns the last tag of the Base in a folder, if its project takes its version from that."""
    noted = repo.with_name(_TAG)
    return os.fsdecode(noted.read_bytes()) if noted.exists() else ""


def materialise(recipe: Recipe, repo: Path, settings: Settings) -> None:
    tag, seconds = "", settings.sandbox.build_seconds
    match recipe.WhichOneof("base"):
        case "sdist":
            _sdist(recipe.sdist, repo)
        case "git":
            repo.with_name(_DATE).write_text(_git(recipe.git, repo, seconds))
            tag = _last_tag(recipe.git, repo, seconds) if tags.is_versioned_by_tags(repo) else ""
        case "snapshot_sha256":
            with (
                snapshots.open_base(settings, recipe.snapshot_sha256) as file,
                tarfile.open(fileobj=file) as tar,
            ):
                unpack(tar, repo)
                tag = tar.pax_headers.get(tags.PAX_HEADER, "")
        case _:
            raise BuildError(
                "the task's Base is only an image, which needs Docker. Give --sandbox docker, "
                "or give its `environment` an `sdist`, `path` or `git`."
            )
    if tag:
        repo.with_name(_TAG).write_bytes(os.fsencode(tag))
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


def _git(base: GitCommit, repo: Path, seconds: int, depth: int = 3) -> str:
    """Checks the commit out with its submodules, and returns its time.

    `git archive` would drop what is marked export-ignore, often the tests.
    """
    repo.mkdir(exist_ok=True)

    def git(*arguments: str, check: bool = True) -> str:
        done = _run_git(repo, seconds, *arguments)
        if check and done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-500:]
            raise BuildError(f"cannot fetch {base.commit} from {base.url}: {said}. Check both.")
        return os.fsdecode(done.stdout)

    git("init", "-q", "--template=")
    git("fetch", "-q", "--depth=1", "--no-tags", "--", base.url, base.commit)
    git("-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null", "checkout", "-q", "FETCH_HEAD")
    listed = git("config", "-z", "--blob=HEAD:.gitmodules", "--list", check=False).split("\0")
    keys = dict(entry.partition("\n")[::2] for entry in listed)
    urls = {path: keys.get(f"{key[:-4]}url", "") for key, path in keys.items() if key.endswith(".path")}
    links = [entry for entry in git("ls-files", "-sz").split("\0") if entry.startswith("160000 ")]
    for entry in links[: MAX_SUBMODULES * bool(depth)]:
        commit, path = entry.split()[1], entry.partition("\t")[2]
        if url := _submodule_url(base.url, path, urls.get(path, "")):
            with contextlib.suppress(BuildError):
                _git(GitCommit(url=url, commit=commit), repo / path, seconds, depth - 1)
                continue
        log.warning("Base lacks the submodule %r. Check it out in a clone, and give that clone.", path)
    return git("log", "-1", "--no-show-signature", "--format=%ct")


def _last_tag(base: GitCommit, repo: Path, seconds: int) -> str:
    """Finds a commit's last tag in a clone of the history alone, which no sandbox sees."""
    with tempfile.TemporaryDirectory(dir=repo.parent) as clone:
        _run_git(repo, seconds, "clone", "--bare", "--shared", "--filter=tree:0", "--", base.url, clone)
        return tags.last_tag(Path(clone), base.commit) if Path(clone, "HEAD").exists() else ""


def _run_git(folder: Path, seconds: int, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    return subprocess.run(
        ["git", *arguments], cwd=folder, env=env, capture_output=True, timeout=seconds, check=False
    )


def _submodule_url(parent: str, path: str, url: str) -> str:
    """Returns a local clone's own copy of a submodule, or its URL if that is on the parent's host.

    The project chose the URL, and the fetch has the operator's credentials.
    """
    if os.path.isdir(parent):
        return f"{parent}/{path}" if os.path.exists(f"{parent}/{path}/.git") else ""
    whole = urljoin(f"{parent.rstrip('/')}/", url)
    own, other = urlsplit(parent), urlsplit(whole)
    return whole if url and own.hostname and own[:2] == other[:2] else ""
