"""Chooses the files of a local folder that go into its Base."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from execcritic.client import secret_scan
from execcritic.errors import InputError
from execcritic.git.run import GitError, git
from execcritic.inputs.files import documents
from execcritic.inputs.rows import lowered
from execcritic.service.rpc import MAX_BASE_BYTES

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
_ID_KEY = re.compile(rb'"instance_id"\s*:')
_ANSWER_KEY = re.compile(rb'"(problem_statement|(test_|model_)?patch|fail_to_pass)"\s*:')

_GIVEN = "it is an input of this command, which agents may not see"
_ANSWERS = "it holds tasks or their answers"
_OUR_FOLDER = "it is a folder of ExecCritic's"


@dataclass
class Selection:
    names: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reasons, by the name of a file, or of a folder with a slash."""

    def leaves_out(self, name: str) -> bool:
        return name in self.left_out or any(f"{parent}/" in self.left_out for parent in Path(name).parents)


def select(repo: Path, own: Collection[Path]) -> Selection:
    """Takes what git tracks or would add, without answers, untracked credentials, or anything in `own`."""
    repo, found, own = repo.resolve(), Selection(), [path.resolve() for path in own if path.exists()]
    inside = [path for path in own if repo in path.parents and path.is_dir()]
    found.left_out = {f"{path.relative_to(repo)}/": _OUR_FOLDER for path in inside}
    inodes, size = {_inode(path) for path in own if path.is_file()}, 0
    listed = dict(_listing(repo))
    # An earlier log holds patches and tests. Git ignores it, but there may be no git.
    for log in (Path(name).parent for name, tracked in listed.items() if not tracked and "/run.json" in name):
        if (repo / log / "events" / "superseded").is_dir():
            found.left_out[f"{log}/"] = _OUR_FOLDER
    for name, tracked in sorted(listed.items()):
        path = repo / name
        if found.leaves_out(name) or not (path.is_symlink() or path.is_file()):
            continue
        reason = ""
        if not tracked and secret_scan.by_name(name):
            reason = _suspect("its name suggests a credential")
        elif not path.is_symlink():
            if _inode(path) in inodes:
                reason = _GIVEN
            elif (size := size + path.stat().st_size) > MAX_BASE_BYTES:
                raise InputError(
                    f"{repo} holds over {MAX_BASE_BYTES >> 20} MiB. Have git ignore its large files."
                )
            elif _has_rows(path) and (not tracked or _has_task_on(repo, path)):
                reason = _ANSWERS if tracked else _suspect(_ANSWERS)
            elif not tracked and (kind := secret_scan.by_content(path)):
                reason = _suspect(f"it holds {kind}")
        if reason:
            found.left_out[name] = reason
        else:
            found.names.append(name)
    return found


def _suspect(why: str) -> str:
    return f"{why}, and git does not track it. If it belongs in Base, `git add` it"


def _inode(path: Path) -> tuple[int, int]:
    info = path.stat()
    return info.st_dev, info.st_ino


def _has_rows(path: Path) -> bool:
    """Says whether it looks like a file of tasks, predictions or tests, or a copy of one."""
    if not {".json", ".jsonl"} & set(map(str.lower, path.suffixes)):
        return False
    head = next(secret_scan.pieces(path), b"").lower()
    return bool(_ID_KEY.search(head) and _ANSWER_KEY.search(head))


def _has_task_on(repo: Path, path: Path) -> bool:
    """Says whether one of its rows has this folder as its Base. Other rows may be the project's fixtures."""
    with contextlib.suppress(InputError):
        for _, row in documents(path):
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                given = lowered(lowered(row)["environment"])["path"]  # type: ignore[arg-type]
                if (path.parent / Path(given).expanduser()).resolve() == repo:
                    return True
    return False


def _listing(repo: Path) -> Iterator[tuple[str, bool]]:
    """Lists each name, and whether git tracks it. A nested repository's index counts only for a submodule."""
    tracked, untracked = _git_files(repo, "--cached"), _git_files(repo, "--others", "--exclude-standard")
    for names, is_tracked in ((untracked if tracked or untracked else _walk(repo), False), (tracked, True)):
        for name in names:
            path = repo / name
            if not path.is_dir() or path.is_symlink():
                yield from [(name, is_tracked)] if is_tracked or not _is_clutter(repo, name) else ()
            elif (path / ".git").exists():
                yield from (
                    (f"{name.rstrip('/')}/{inner}", is_tracked and own) for inner, own in _listing(path)
                )


def _is_clutter(repo: Path, name: str) -> bool:
    parts = Path(name).parts
    return (repo / parts[0] / "pyvenv.cfg").exists() or any(part in _CLUTTER for part in parts)


def _git_files(repo: Path, *which: str) -> list[str]:
    try:
        return [os.fsdecode(name) for name in git(repo, "ls-files", "-z", *which).split(b"\0") if name]
    except GitError as error:
        if (repo / ".git").exists():
            raise InputError(f"git cannot list the files in {repo}: {error}") from None
        return []


def _walk(repo: Path) -> list[str]:
    found = []
    for folder, folders, names in os.walk(repo):
        folders[:] = [name for name in folders if name not in _CLUTTER]
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        found += [os.path.relpath(f"{folder}/{name}", repo) for name in (*names, *links)]
    return found
