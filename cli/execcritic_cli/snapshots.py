"""A local folder as a Base: a tar.gz whose hash depends only on the files' names, modes and bytes."""

import gzip
import hashlib
import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

from execcritic.errors import InputError
from execcritic.rpc import MAX_BASE_BYTES

# 1 January 2000. A wheel is a ZIP file, which cannot hold a time before 1980.
_MTIME = 946_684_800
_CLUTTER = (
    ".git",
    ".hg",
    ".tox",
    ".nox",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    "__pycache__",
    "node_modules",
)


def snapshot(repo: Path, log: Path) -> str:
    """Writes LOG/bases/SHA256.tar.gz, and returns the hash. Nothing in `repo` is written."""
    (log / "bases").mkdir(exist_ok=True)
    partial, size, own = log / "bases" / ".partial", 0, log.resolve()
    names = sorted({name for name in _names(repo) if not (repo / name).is_relative_to(own)})
    if not names:
        raise InputError(f"{repo} holds no files. Give the root of the repository.")
    with (
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", 1, file, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as tar,
    ):
        for name in names:
            path, member = repo / name, tarfile.TarInfo(name)
            member.mtime = _MTIME
            if path.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(member)
            elif path.is_file():
                info = path.stat()
                member.size, member.mode = info.st_size, 0o755 if info.st_mode & 0o100 else 0o644
                if (size := size + member.size) > MAX_BASE_BYTES:
                    raise InputError(
                        f"{repo} holds over {MAX_BASE_BYTES >> 20} MiB. Have git ignore its large files."
                    )
                with path.open("rb") as content:
                    tar.addfile(member, content)
    with partial.open("rb") as written:
        sha256 = hashlib.file_digest(written, "sha256").hexdigest()
    partial.replace(log / "bases" / f"{sha256}.tar.gz")
    return sha256


def _names(repo: Path) -> Iterator[str]:
    """What git tracks or would add, as it is on disk now. An untracked `.env` usually holds secrets."""
    tracked, untracked = _git_files(repo, "--cached"), _git_files(repo, "--others", "--exclude-standard")
    for name in tracked + untracked:
        if (repo / name).is_dir() and not (repo / name).is_symlink():
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _walk_or_list(repo / name))
    yield from tracked
    others = untracked if tracked or untracked else _walk(repo)
    yield from (name for name in others if not _is_local(repo, name))


def _walk_or_list(nested: Path) -> Iterator[str]:
    """A submodule's files. One that is not checked out has none."""
    return _names(nested) if (nested / ".git").exists() else iter(())


def _is_local(repo: Path, name: str) -> bool:
    path = Path(name)
    in_venv = (repo / path.parts[0] / "pyvenv.cfg").exists()
    return (
        in_venv
        or path.name == ".env"
        or path.name.startswith(".env.")
        or any(p in _CLUTTER for p in path.parts)
    )


def _git_files(repo: Path, *which: str) -> list[str]:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", *which]
    done = subprocess.run(command, cwd=repo, capture_output=True, check=False)
    if done.returncode and (repo / ".git").exists():
        raise InputError(
            f"git cannot list the files in {repo}: {done.stderr.decode(errors='replace').strip()}"
        )
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def _walk(repo: Path) -> list[str]:
    found = []
    for folder, folders, names in os.walk(repo):
        folders[:] = [name for name in folders if name not in _CLUTTER]
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        found += [os.path.relpath(f"{folder}/{name}", repo) for name in (*names, *links)]
    return found
