"""The tag that a project takes its version from."""

import re
from pathlib import Path

from execcritic.git.run import GitError, git_text

PAX_HEADER = "execcritic.tag"
"""Where a snapshot holds it."""

_TOOLS = re.compile(
    rb"setuptools[-_](scm|git)|hatch[-_]vcs|flit[-_]scm|version(eer|ingit)|dynamic[-_]versioning"
    rb"""|\bpbr\b|source *= *["']scm"""
)


def is_versioned_by_tags(repo: Path) -> bool:
    """Says whether a Python project's build asks git for its version."""
    for path in (repo / name for name in ("pyproject.toml", "setup.py", "setup.cfg")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if _TOOLS.search(file.read(1 << 20)):
                    return True
    return False


def last_tag(clone: Path, commit: str = "HEAD") -> str:
    """Returns the nearest tag with a digit in it, at or before a commit, or nothing."""
    describe = ("describe", "--tags", "--abbrev=0", "--match=*[0-9]*", "--", commit)
    try:
        # A partial clone would fetch a commit that it lacks.
        return git_text(clone, *describe, GIT_ALLOW_PROTOCOL="")
    except GitError:
        return ""
