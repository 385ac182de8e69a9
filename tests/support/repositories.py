"""Small real git repositories."""

import os
import subprocess

from support import write_tree

_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{
        f"GIT_{who}_{what}": value
        for who in ("AUTHOR", "COMMITTER")
        for what, value in (("NAME", "t"), ("EMAIL", "t@invalid"))
    },
}


def git(repo, *arguments):
    done = subprocess.run(
        ["git", *arguments], cwd=repo, env=os.environ | _ENV, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().removesuffix("\n")


def commit(repo, message, files):
    """Makes the repository if need be. Returns the commit's hash."""
    write_tree(repo, files)
    if not (repo / ".git").exists():
        git(repo, "init", "-qb", "main")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", message)
    return git(repo, "rev-parse", "HEAD")


def untouched(repo):
    """All that a user would miss: the files, the index and HEAD."""
    files = {p: p.read_bytes() for p in repo.rglob("*") if p.is_file() and ".git" not in p.parts}
    return files, (repo / ".git/index").read_bytes(), git(repo, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")


def committed(folder, files):
    git(write_tree(folder, files), "init")
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "all")
    return folder
