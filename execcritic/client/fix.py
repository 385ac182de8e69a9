"""Fixes one issue: plays an episode, and leaves a patch, its tests, a summary and perhaps a branch."""

from dataclasses import dataclass
from pathlib import Path

from execcritic.client import plans
from execcritic.client.progress import OnProgress
from execcritic.client.run import Submission
from execcritic.errors import InputError, OperationalError
from execcritic.files import write_whole
from execcritic.fixes import summary
from execcritic.fixes.branch import Brancher
from execcritic.inputs.issues import Issue
from execcritic.inputs.tasks import TaskRow
from execcritic.logs import Episode, Log
from execcritic.logs.outputs import write_patches
from execcritic.protocol.results import is_verified, masked
from execcritic.protocol.state import State
from execcritic.settings import Settings


@dataclass(frozen=True)
class FixResult:
    verified: bool
    verdict: str
    """In one sentence, as the summary begins."""
    patches: list[Path]
    """`fix.patch` and the patches of its tests, for `git apply`."""
    summary: Path
    """The evidence in Markdown, for a pull request."""
    episode: Episode
    branch: str = ""
    """Empty unless one was asked for and the patch is verified."""
    uncommitted: tuple[str, ...] = ()
    """Files that the tests ran beside, and that the branch lacks."""


class Fix:
    def __init__(
        self, row: TaskRow, out: Path, settings: Settings, url: str = "", brancher: Brancher | None = None
    ) -> None:
        self._issue = Issue(row.problem_statement, url)
        self._out = out
        self._brancher = brancher
        self._submission = Submission.of(plans.plan_run([row], settings), out, settings)

    async def play(self, progress: OnProgress | None = None) -> FixResult:
        issue, out, brancher = self._issue, self._out, self._brancher
        ((name, state),) = (await self._submission.play(progress)).items()
        if reason := masked(state):
            raise OperationalError(f"{reason}\nRun the same command again to retry.")
        episode, patches, file = Log(out).episode(name), write_patches(out, state), out / "summary.md"
        verified = is_verified(state)
        write_whole(file, summary.summary(state, issue.title, issue.url).encode())
        if not (brancher and verified):
            return FixResult(verified, summary.verdict_of(state), patches, file, episode)
        try:
            branch = _commit(brancher, state, issue)
        except InputError as error:
            error.add_note(f"The verified patch, its tests and their summary are in {out}.")
            raise
        write_whole(
            file, summary.summary(state, issue.title, issue.url, branch, brancher.uncommitted).encode()
        )
        return FixResult(
            verified, summary.verdict_of(state), patches, file, episode, branch, (*brancher.uncommitted,)
        )


def _commit(brancher: Brancher, state: State, issue: Issue) -> str:
    """Commits the tests first, so that a reviewer can watch them fail."""
    assert state.submitted
    tests = [gate.bundle.patch for gate in summary.committable(state)]
    broken = len(state.submitted.checked.guard.broken)
    body = [
        summary.verdict_of(state),
        *([f"Existing tests that it breaks and does not update: {broken}."] if broken else []),
        *([f"Fixes {issue.url}"] if issue.url else []),
    ]
    return brancher.commit(
        [
            (f'Add a test for "{issue.title}"\n\nIt fails until the next commit.\n', tests),
            ("\n\n".join([f'Fix "{issue.title}"', *body]) + "\n", [state.submitted.checked.patch]),
        ],
        issue,
    )
