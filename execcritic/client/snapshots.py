"""A local folder as a Base: a tar.gz of the files' names, modes and bytes, and of its version's tag."""

import gzip
import hashlib
import logging
import os
import tarfile
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from execcritic.client.worktree import select
from execcritic.errors import InputError
from execcritic.git import tags
from execcritic.private import create_private

logger = logging.getLogger(__name__)

# 1 January 2000. A wheel is a ZIP file, which cannot hold a time before 1980.
_MTIME = 946_684_800


def snapshot(repo: Path, log: Path, own: Collection[Path] = ()) -> str:
    """Writes LOG/bases/SHA256.tar.gz without `own` and the log, and returns the hash. `repo` is only read."""
    (log / "bases").mkdir(exist_ok=True)
    chosen, partial = select(repo, [log, *own]), log / "bases" / f".{uuid.uuid4().hex}.partial"
    for name, reason in chosen.left_out.items():
        logger.warning(f"Left out of Base: {repo / name}: {reason}.")
    if not chosen.names:
        raise InputError(f"{repo} holds no files. Give the root of the repository.")
    tag = tags.is_versioned_by_tags(repo) and tags.last_tag(repo)
    try:
        with (
            create_private(partial) as file,
            gzip.GzipFile("", "wb", 1, file, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w", pax_headers={tags.PAX_HEADER: tag} if tag else {}) as tar,
        ):
            for name in chosen.names:
                _add(tar, repo / name, tarfile.TarInfo(name))
        with partial.open("rb") as written:
            sha256 = hashlib.file_digest(written, "sha256").hexdigest()
        partial.replace(log / "bases" / f"{sha256}.tar.gz")
    finally:
        partial.unlink(missing_ok=True)
    return sha256


def is_same_source(earlier: Path, now: Path, repo: Path, own: Collection[Path]) -> bool:
    """Says whether an earlier snapshot of `repo` differs from this one only by what is now left out."""
    chosen = select(repo, own)
    return [one for one in _contents(earlier) if not chosen.leaves_out(one[0])] == list(_contents(now))


def _add(tar: tarfile.TarFile, path: Path, member: tarfile.TarInfo) -> None:
    member.mtime = _MTIME
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        tar.addfile(member)
        return
    info = path.stat()
    member.size, member.mode = info.st_size, 0o755 if info.st_mode & 0o100 else 0o644
    with path.open("rb") as content:
        tar.addfile(member, content)


def _contents(base: Path) -> Iterator[tuple[str, int, str]]:
    with tarfile.open(base) as tar:
        for member in tar:
            digest = hashlib.sha256(os.fsencode(member.linkname))
            file = tar.extractfile(member) if member.isfile() else None
            while file and (piece := file.read(1 << 20)):
                digest.update(piece)
            yield member.name, member.mode, digest.hexdigest()
