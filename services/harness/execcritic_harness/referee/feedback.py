"""What the repair agent is told of a FAIL.

It is written from the report's fields and never from the runner's console, which quotes the test.
"""

from collections.abc import Callable, Sequence

from execcritic.git import patches
from execcritic.text import clip, encodable
from execcritic.v1.episodes_pb2 import Bundle
from execcritic.v1.events_pb2 import BundleGated
from execcritic_harness.execution import classifier
from execcritic_harness.execution.executor import Execution
from execcritic_harness.runners.report import Failure
from execcritic_harness.sandbox.interface import REPO

# Shorter lines, such as `else:` or `)`, give nothing away and occur in ordinary messages.
_MIN_SECRET_CHARS = 12
_SOURCE_FRAMES = 8
_BROKEN_SHOWN = 8

_MEANING = {
    "passed": "passed",
    "failed": "FAILED",
    "error": "ERROR in set-up or tear-down",
    "skipped": "SKIPPED, which counts as a failure",
    "xfailed": "XFAILED, which counts as a failure",
    "incomplete": "DID NOT RUN TO ITS END, which counts as a failure",
    "vacuous": "COMPARED A VALUE THAT EQUALS ANYTHING, which counts as a failure",
    "missing": "DID NOT RUN",
}


def feedback(execution: Execution, frozen: BundleGated, is_test: Callable[[str], bool], limit: int) -> str:
    if execution.conflict:
        return "The patch adds a file where the test's own files go. Keep to the project's source."
    if execution.unbuilt:
        return clip(execution.unbuilt, limit)
    bundle = frozen.bundle
    report, own = execution.report, set(patches.paths(bundle.patch))
    added = (
        line[1:].strip().rstrip(";")
        for line in bundle.patch.decode(errors="replace").splitlines()
        if line[:1] == "+"
    )
    secrets = sorted({line for line in added if len(line) >= _MIN_SECRET_CHARS}, key=len, reverse=True)

    def describe(failure: Failure) -> str:
        message = failure.headline
        for line in secrets:
            message = message.replace(line, "[a line of the test]")
        inside = [
            (path.removeprefix(f"{REPO}/"), line, name)
            for path, line, name in failure.frames
            if path.startswith(f"{REPO}/")
        ]
        frames = [
            f"  at {path}:{line}" + (f" in {name}" if name else "")
            for path, line, name in inside
            if path not in own and not is_test(path)
        ]
        return "\n".join([*frames[-_SOURCE_FRAMES:], f"  {message}"])

    parts = []
    if execution.limit:
        parts.append(f"The run exceeded the sandbox's {execution.limit} limit.")
    elif not report.complete:
        parts.append("The test runner stopped before its end.")
    elif report.ids and classifier.tampered(execution, frozen.guarded):
        parts.append("A test that must fail did not. The patch interferes with the test runner.")
    for test in sorted(classifier.results_of(execution, frozen), key=lambda test: test.status == "passed"):
        name, records = test.id, report.records(test.id)
        failures = [describe(record.failure) for record in records if record.failure]
        parts.append("\n".join([f"{name}: {_MEANING[test.status]}", *failures[:5]]))
    if any(report.status(name) == "missing" for name in bundle.test_nodes):
        parts += [
            f"Before the tests could run:\n{describe(r.failure)}" for r in report.broken[:3] if r.failure
        ]
    share = max(limit // max(sum("\n" in part for part in parts), 1), 600)
    return encodable(clip("\n\n".join(clip(part, share) for part in parts), limit))


def regressions(execution: Execution, broken: Sequence[str], limit: int) -> str:
    """Describes the existing tests that a patch broke.

    These tests are in the agent's workspace, so their frames are shown too.
    """
    listed = BundleGated(bundle=Bundle(test_nodes=broken[:_BROKEN_SHOWN]))
    more = f"\n\nAnd {len(broken) - _BROKEN_SHOWN} more in the same file." * (len(broken) > _BROKEN_SHOWN)
    return feedback(execution, listed, lambda path: False, limit - len(more)) + more
