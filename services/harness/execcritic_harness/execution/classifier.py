"""What an execution means: a verdict on a patch, or whether a test fails cleanly on Base."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import BundleGated
from execcritic_harness.execution.executor import Execution
from execcritic_harness.runners.report import Failure
from execcritic_harness.sandbox.interface import REPO

_TEST_MISTAKES = ("ImportError", "NameError", "SyntaxError")


@dataclass(frozen=True)
class Refused:
    refusal: pb.Refusal.ValueType
    reason: str


def results(
    execution: Execution, declared: Sequence[str], unwatched: Collection[str] = ()
) -> list[pb.TestResult]:
    """Returns each declared test's result. One whose body was unseen on Base too is as its runner says."""
    statuses = ((name, execution.report.status(name)) for name in declared)
    return [
        pb.TestResult(id=name, status="passed" if status == "incomplete" and name in unwatched else status)
        for name, status in statuses
    ]


def results_of(execution: Execution, frozen: BundleGated) -> list[pb.TestResult]:
    return results(execution, frozen.bundle.test_nodes, {test.id for test in frozen.tests if test.unwatched})


def tampered(execution: Execution, canary_expected: bool) -> bool:
    """Says whether the canary passed, or did not run though it had without the patch."""
    return execution.report.canary_passed or (canary_expected and not execution.report.canary_ran)


def passes(execution: Execution, declared: Sequence[str]) -> bool:
    return verdict(execution, BundleGated(bundle=pb.Bundle(test_nodes=declared))) == pb.VERDICT_PASS


def verdict(execution: Execution, frozen: BundleGated) -> pb.Verdict.ValueType:
    statuses = {test.status for test in results_of(execution, frozen)}
    passed = execution.finished and statuses == {"passed"} and not tampered(execution, frozen.guarded)
    return pb.VERDICT_PASS if passed else pb.VERDICT_FAIL


def unclean(execution: Execution, declared: Sequence[str], is_test: Callable[[str], bool]) -> Refused | None:
    """Says why this run on Base is not a clean failure. None if it is one."""
    report = execution.report
    if execution.limit:
        return Refused(pb.REFUSAL_LIMIT_EXCEEDED, f"The run exceeded the sandbox's {execution.limit} limit.")
    status = {name: report.status(name) for name in declared}

    def having(*statuses: str) -> str:
        return ", ".join([name for name in declared if status[name] in statuses][:10])

    if not declared or having("missing"):
        if broken := next((record for record in report.broken if record.failure), None):
            assert broken.failure
            refusal = pb.REFUSAL_SETUP_ERROR if broken.kind == "setup" else pb.REFUSAL_COLLECTION_ERROR
            return Refused(
                refusal, f"The tests could not be loaded or set up: {broken.failure.headline[:300]}"
            )
        ran = f" It ran: {', '.join(report.ids[:10])}." if report.ids else ""
        return Refused(pb.REFUSAL_NOT_RUN, f"The runner did not run {having('missing') or 'any test'}.{ran}")
    if not report.complete:
        return Refused(pb.REFUSAL_NOT_RUN, "The runner stopped before its end.")
    if report.canary_passed:
        return Refused(
            pb.REFUSAL_CANARY_PASSED,
            "A test that must fail passed. Leave the runner and its assertions alone.",
        )
    if names := having("skipped", "xfailed"):
        return Refused(pb.REFUSAL_SKIPPED, f"Skipped or marked as an expected failure: {names}.")
    if names := having("incomplete"):
        return Refused(pb.REFUSAL_NOT_RUN, f"Passed, though its body did not run to its end: {names}.")
    if names := having("vacuous"):
        return Refused(pb.REFUSAL_BROKEN_TEST, f"Passed by comparing a value that equals anything: {names}.")
    if names := having("error"):
        return Refused(pb.REFUSAL_SETUP_ERROR, f"Broke in set-up or tear-down, not in its body: {names}.")
    for record in (record for name in declared for record in report.records(name)):
        if record.failure and _is_tests_mistake(record.failure, is_test):
            reason = f"{record.id} fails through a mistake in its own code: {record.failure.headline[:300]}"
            return Refused(pb.REFUSAL_BROKEN_TEST, reason)
    if not having("failed"):
        return Refused(pb.REFUSAL_PASSES_ON_BASE, "Every declared test passes on the unfixed repository.")
    return None


def _is_tests_mistake(failure: Failure, is_test: Callable[[str], bool]) -> bool:
    if not any(kind in _TEST_MISTAKES for kind in failure.kinds):
        return False
    own = [path.removeprefix(f"{REPO}/") for path, _, _ in failure.frames if path.startswith(f"{REPO}/")]
    return not own or is_test(own[-1])
