"""A repository's commits, and which of them are worth building."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from execcritic.errors import InputError
from execcritic.git.run import GitError, git, git_text
from execcritic.inputs.tasks import EnvironmentRow
from execcritic_harness.execution.protection import matches
from execcritic_harness.languages.layouts import Layout, is_prose

_DIFF = ("diff-tree", "-r", "--no-renames", "--ignore-submodules")
# Only a built Base settles which files are tests, so these two err towards building it.
_MAYBE_TEST = re.compile(r"test|spec|snap|__mocks__|__fixtures__", re.IGNORECASE)
_SURELY_TEST = re.compile(r"^tests?/|(^|/)(test_[^/]*\.py|[^/]*_test\.go|[^/]*\.(test|spec)\.[jt]sx?)$")


class Dropped(Exception):
    """A commit makes no task. `reason` is one of a few phrases, so that commits can be counted by it."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: Sequence[str]
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class History:
    def __init__(self, repo: Path) -> None:
        self.root = repo.resolve()
        try:
            within = git_text(self.root, "rev-parse", "--show-prefix")
        except (GitError, FileNotFoundError, NotADirectoryError) as error:
            raise InputError(
                f"{repo} is not a git repository ({error}). Give the root of a local clone."
            ) from None
        if within:
            raise InputError(
                f"{repo} is the folder {within} of a git repository. Give the repository's root."
            )

    def commits(self, revisions: Sequence[str], last: int) -> list[Commit]:
        """Lists each range's commits, newest first. A merge stands for all that it brought in."""
        found: dict[str, Commit] = {}
        # Given to git together, one range would exclude the commits of an older one.
        for revision in revisions:
            try:
                listed = self._log("--first-parent", f"--max-count={last}", "--end-of-options", revision)
            except GitError as error:
                raise InputError(f"git cannot list {revision}: {error}. Check --commits.") from None
            found |= {commit.sha: commit for commit in listed}
        return list(found.values())

    def merged(self, commit: Commit) -> list[Commit]:
        """Lists what a merge brought in, oldest first."""
        others = commit.parents[1:]
        return self._log("--reverse", "--no-merges", *others, f"^{commit.parents[0]}") if others else []

    def patch(self, commit: Commit) -> bytes:
        return git(self.root, *_DIFF, "-p", "--binary", commit.parents[0], commit.sha)

    def screen(self, commit: Commit, environment: EnvironmentRow, layout: Layout, max_lines: int) -> None:
        """Raises Dropped if the names and sizes of its changes show that it makes no task."""
        if not commit.parents:
            raise Dropped("it has no parent", "It is the first commit, or the clone is shallow.")
        listed = git(self.root, *_DIFF, "--numstat", "-z", commit.parents[0], commit.sha)
        changes = [os.fsdecode(entry).split("\t", 2) for entry in listed.split(b"\0") if entry]
        paths = [path for _, _, path in changes]
        if not any(
            _may_be_test(p, layout)
            or matches(p, environment.test_paths)
            or self._inline_tests_differ(commit, p, layout)
            for p in paths
        ):
            raise Dropped("it changes no tests")
        if all(
            (_SURELY_TEST.search(p) or is_prose(p)) and not matches(p, environment.source_paths)
            for p in paths
        ):
            raise Dropped("it changes no source")
        lines = sum(int(count) for change in changes for count in change[:2] if count != "-")
        if lines > max_lines:
            raise Dropped("it is too large", f"It changes {lines} lines, and --max-lines is {max_lines}.")

    def _inline_tests_differ(self, commit: Commit, path: str, layout: Layout) -> bool:
        def tests(sha: str) -> set[bytes]:
            assert layout.inline_tests
            with contextlib.suppress(GitError):
                return set(layout.inline_tests.tests_of(git(self.root, "cat-file", "blob", f"{sha}:{path}")))
            return set()

        return layout.has_inline_tests(path) and tests(commit.parents[0]) != tests(commit.sha)

    def _log(self, *arguments: str) -> list[Commit]:
        form = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%cI%n%B")
        entries = git(self.root, "log", *form, *arguments, "--").decode(errors="replace").split("\0")
        fields = (entry.split("\n", 3) for entry in entries if entry)
        return [Commit(sha, parents.split(), date, message.strip()) for sha, parents, date, message in fields]


def _may_be_test(path: str, layout: Layout) -> bool:
    file = PurePosixPath(path)
    in_folder = any(folder.match(name) for folder in file.parents for name in layout.test_folders)
    is_named_so = bool(_MAYBE_TEST.search(path)) and not path.startswith(".github/workflows/")
    return is_named_so or in_folder or matches(file.name, layout.test_files)
