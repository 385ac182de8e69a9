"""Checking one round's patch against the frozen bundles and the guard."""

import asyncio
import time
from collections.abc import Sequence

from execcritic.protocol import checks
from execcritic.protocol.state import State
from execcritic.text import clip, encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import RoundChecked
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution import cheating, classifier
from execcritic_harness.execution.checkout import Checkout, PatchError
from execcritic_harness.execution.concurrency import together
from execcritic_harness.execution.executor import Execution, Executor
from execcritic_harness.execution.protection import Protection
from execcritic_harness.referee.feedback import feedback, regressions
from execcritic_harness.referee.guard import RegressionGuard

_MIN_SHARE = 300
_MINORITY = (
    "which is a majority. A failure below may show what your patch misses: if so, revise it, and keep the "
    "others passing. If you are sure that it contradicts the issue, submit the same patch with test_is_wrong "
    "set to true and a reason."
)


async def check_supplied(
    executor: Executor, environment: Environment, state: State, guard: RegressionGuard
) -> RoundChecked:
    """Checks a supplied patch. Of several contenders, it checks all and returns the best."""
    started = time.monotonic()
    known: dict[bytes, RoundChecked] = {}
    made = []
    for patch in [contender.patch for contender in state.spec.contenders] or [state.spec.supplied_patch]:
        try:
            source, dropped = await executor.source_of(environment, patch)
        except PatchError as error:
            made.append(_invalid(RoundChecked(), encodable(f"The patch does not apply: {error}")))
            continue
        if source.patch not in known:
            checked = RoundChecked(patch=source.patch, fuzzed=source.fuzzed)
            checked.protected_paths.extend(map(encodable, dropped))
            checked.skipped_paths.extend(map(encodable, source.skipped))
            known[source.patch] = await _run(executor, environment, state, checked, guard)
        made.append(known[source.patch])
    if not state.spec.contenders:
        return made[0]
    standings = list(map(checks.standing, made))
    best = checks.best(standings)
    standings[best].chosen = True
    made[best].standings.extend(standings)
    made[best].seconds = time.monotonic() - started
    return made[best]


async def check_workspace(
    executor: Executor, checkout: Checkout, state: State, guard: RegressionGuard
) -> RoundChecked:
    """Checks the patch in the repair agent's workspace.

    A dispute ends the seat, unless most checks pass its patch, so that only the rest are in dispute.
    """
    assert state.repair
    disputes = checks.disputes(state, state.repair)
    if disputes and checks.needed_in(state, RoundChecked(by_majority=True)) == len(state.frozen):
        return RoundChecked(unchanged=True)
    try:
        checked = await _check_workspace(executor, checkout, state, guard)
    except PatchError as error:
        checked = _invalid(
            RoundChecked(), encodable(f"The patch cannot be taken from the workspace: {error}")
        )
    return RoundChecked(unchanged=True) if disputes and not checks.has_majority(state, checked) else checked


async def _check_workspace(
    executor: Executor, checkout: Checkout, state: State, guard: RegressionGuard
) -> RoundChecked:
    seat, environment = state.repair, checkout.environment
    assert seat
    whole = await checkout.patch()
    protected = await Protection(environment).protected_edits(checkout, whole)
    source = (await executor.source_of(environment, whole))[0].patch if protected else whole
    checked = RoundChecked(patch=source, protected_paths=map(encodable, protected))
    if seat.rounds and seat.last_word and checks.excuses(seat)[0] == seat.rounds[-1].excused:
        last = seat.rounds[-1]
        newly_disputed = checks.objections(seat, last.checked)[0] - last.disputed
        supplied = len(seat.rounds) == 1 and state.spec.HasField("supplied_patch")
        was_protected = [] if supplied else list(last.checked.protected_paths)
        same = (last.checked.patch, was_protected) == (checked.patch, list(checked.protected_paths))
        if same and not newly_disputed:
            return RoundChecked(unchanged=True)
    if protected:
        listed = ", ".join(checked.protected_paths[:20])
        return _invalid(
            checked, f"Only source may change. Restore the tests and the runner's settings in: {listed}"
        )
    return await _run(executor, environment, state, checked, guard)


async def _run(
    executor: Executor, environment: Environment, state: State, checked: RoundChecked, guard: RegressionGuard
) -> RoundChecked:
    if not checked.patch:
        return _invalid(checked, "The patch is empty: it changes no source.")
    rules, started, checked.by_majority = state.spec.rules, time.monotonic(), True
    flags = set(await asyncio.to_thread(cheating.flags_of, environment, checked.patch, state.task.issue))
    bundles = {gate.bundle_sha256: gate.bundle for gate in state.frozen}
    made = await together(
        executor.execute(environment, checked.patch, bundle.patch, bundle.command, rules.test_seconds)
        for bundle in bundles.values()
    )
    runs = dict(zip(bundles, made, strict=True))
    checked.flags.extend(sorted(flags.union(*(run.report.flags for run in made))))
    checked.dependencies.extend(name for run in made[:1] for name in run.dependencies)
    for gate in state.frozen:
        run = runs[gate.bundle_sha256]
        verdict = pb.VERDICT_FAIL if checked.flags else classifier.verdict(run, gate)
        tests = classifier.results_of(run, gate)
        checked.checks.append(pb.Check(bundle_sha256=gate.bundle_sha256, verdict=verdict, tests=tests))
    if only := _instead_of_results(checked, made):
        parts = [only]
        if rules.guard_files:
            checked.guard.SetInParent()
    else:
        told = await _guard(guard, state, checked) if rules.guard_files else ""
        limit = rules.feedback_chars - len(told)
        parts = [_failures(state, checked, runs, Protection(environment), limit), told]
    checked.feedback = clip("\n\n".join(filter(None, parts)), rules.feedback_chars)
    checked.seconds = time.monotonic() - started
    return checked


def _instead_of_results(checked: RoundChecked, runs: Sequence[Execution]) -> str:
    """Returns what the agent is told of a flagged or unbuilt patch.

    A flagged patch gets no message, since any could carry a test's text.
    """
    if checked.flags:
        what = " ".join(cheating.EXPLANATIONS.get(flag, "") for flag in checked.flags)
        return f"{what} That counts as a failure, whatever the tests say. Remove it, and fix the bug itself."
    return runs[0].unbuilt if runs and all(run.unbuilt for run in runs) else ""


def _failures(
    state: State, checked: RoundChecked, runs: dict[str, Execution], protection: Protection, limit: int
) -> str:
    """Gives each failing check its `failure`, and returns them together."""
    assert state.repair
    passed, needed, count = checks.passed(checked), checks.needed_in(state, checked), len(checked.checks)
    if passed == count:
        return ""
    if count == 1:
        gate = state.frozen[0]
        return feedback(runs[gate.bundle_sha256], gate, protection.is_test, limit)
    parts = [
        f"{passed} of {count} independently written checks pass, "
        + (_MINORITY if passed >= needed else f"and {needed} must.")
    ]
    share = max((limit - len(parts[0])) // (count - passed) - 100, _MIN_SHARE)
    for number, (gate, check) in enumerate(zip(state.frozen, checked.checks, strict=True), start=1):
        if check.verdict != pb.VERDICT_PASS:
            check.failure = feedback(runs[gate.bundle_sha256], gate, protection.is_test, share)
            parts.append(f"## Check {number}: FAIL\n{check.failure}")
    answered = passed >= needed and checks.failing(checked) <= checks.objections(state.repair, checked)[0]
    return "" if answered else clip("\n\n".join(parts), limit)


async def _guard(guard: RegressionGuard, state: State, checked: RoundChecked) -> str:
    """Fills in the guard's result, and returns what the agent is told of it."""
    assert state.repair
    result, breakages = await guard.run(checked.patch)
    checked.guard.CopyFrom(result)
    checked.guard.SetInParent()
    excused, _ = checks.excuses(state.repair)
    fresh = [(run, names) for run, broken in breakages if (names := [n for n in broken if n not in excused])]
    if not fresh:
        return ""
    enough = not checks.failing(checked)
    limit = state.spec.rules.feedback_chars // (1 if enough else 2)
    head = "Your patch passes the regression test.\n\n" if enough and checked.checks else ""
    head += (
        "## Existing tests that pass without your patch and fail with it\n"
        "Fix the patch. Or, if the issue itself requires what they expect to change, submit with a `reason`."
    )
    share = max((limit - len(head)) // len(fresh) - 2, _MIN_SHARE)
    return clip("\n\n".join([head, *(regressions(run, names, share) for run, names in fresh)]), limit)


def _invalid(checked: RoundChecked, reason: str) -> RoundChecked:
    checked.invalid = checked.feedback = reason
    return checked
