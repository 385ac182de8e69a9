"""Checking one round's patch against the frozen bundles and the guard."""

import time

from execcritic.protocol import checks
from execcritic.protocol.state import State
from execcritic.text import clip, encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import RoundChecked
from execcritic_harness import classifier
from execcritic_harness.checkout import Checkout, PatchError
from execcritic_harness.executor import Execution, Executor
from execcritic_harness.protection import Protection
from execcritic_harness.referee.feedback import feedback, regressions
from execcritic_harness.referee.guard import Guard
from execcritic_harness.sandbox.interface import Environment

_MIN_SHARE = 300


async def check_supplied(
    executor: Executor, environment: Environment, state: State, guard: Guard | None = None
) -> RoundChecked:
    """Of several contenders, the best."""
    started, guard = time.monotonic(), guard or Guard(executor, environment, state.spec.rules)
    known: dict[bytes, RoundChecked] = {}
    made = []
    for patch in [contender.patch for contender in state.spec.contenders] or [state.spec.supplied_patch]:
        try:
            source, dropped = await executor.source_of(environment, patch)
        except PatchError as error:
            made.append(_invalid(RoundChecked(), f"The patch does not apply: {error}"))
            continue
        if source.patch not in known:
            checked = RoundChecked(patch=source.patch, fuzzed=source.fuzzed)
            checked.protected_paths.extend(map(encodable, dropped))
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
    executor: Executor, checkout: Checkout, state: State, guard: Guard | None = None
) -> RoundChecked:
    seat, environment = state.repair, checkout.environment
    assert seat
    if checks.disputes(state, seat):
        return RoundChecked(unchanged=True)
    whole = await checkout.patch()
    protected = await Protection(environment).protected_edits(checkout, whole)
    source = (await executor.source_of(environment, whole))[0].patch if protected else whole
    checked = RoundChecked(patch=source, protected_paths=map(encodable, protected))
    if seat.rounds and seat.last_word and checks.excuses(seat)[0] == seat.rounds[-1].excused:
        last = seat.rounds[-1]
        supplied = len(seat.rounds) == 1 and state.spec.HasField("supplied_patch")
        was_protected = [] if supplied else list(last.checked.protected_paths)
        if (last.checked.patch, was_protected) == (checked.patch, list(checked.protected_paths)):
            return RoundChecked(unchanged=True)
    if protected:
        listed = ", ".join(checked.protected_paths[:20])
        return _invalid(
            checked, f"Only source may change. Restore the tests and the runner's settings in: {listed}"
        )
    return await _run(
        executor, environment, state, checked, guard or Guard(executor, environment, state.spec.rules)
    )


async def _run(
    executor: Executor, environment: Environment, state: State, checked: RoundChecked, guard: Guard
) -> RoundChecked:
    if not checked.patch:
        return _invalid(checked, "The patch is empty: it changes no source.")
    rules, started = state.spec.rules, time.monotonic()
    runs: dict[str, Execution] = {}
    for gate in state.frozen:
        bundle, digest = gate.bundle, gate.bundle_sha256
        if digest not in runs:
            runs[digest] = await executor.execute(
                environment, checked.patch, bundle.patch, bundle.command, rules.test_seconds
            )
        verdict, tests = (
            classifier.verdict(runs[digest], gate),
            classifier.results(runs[digest], bundle.test_nodes),
        )
        checked.checks.append(pb.Check(bundle_sha256=digest, verdict=verdict, tests=tests))
    told = await _guard(guard, state, checked) if rules.guard_files else ""
    limit = rules.feedback_chars - len(told)
    parts = [_failures(state, checked, runs, Protection(environment), limit), told]
    checked.feedback = clip("\n\n".join(filter(None, parts)), rules.feedback_chars)
    checked.seconds = time.monotonic() - started
    return checked


def _failures(
    state: State, checked: RoundChecked, runs: dict[str, Execution], protection: Protection, limit: int
) -> str:
    """Once enough checks pass, the others are outvoted, and the agent is not led toward them."""
    passed, needed, count = checks.passed(checked), checks.needed_in(state), len(checked.checks)
    if passed >= needed:
        return ""
    if count == 1:
        gate = state.frozen[0]
        return feedback(runs[gate.bundle_sha256], gate, protection.is_test, limit)
    parts = [f"{passed} of {count} independently written checks pass, and {needed} must."]
    share = max(limit // (count - passed) - 100, _MIN_SHARE)
    for number, (gate, check) in enumerate(zip(state.frozen, checked.checks, strict=True), start=1):
        if check.verdict != pb.VERDICT_PASS:
            text = feedback(runs[gate.bundle_sha256], gate, protection.is_test, share)
            parts.append(f"## Check {number}: FAIL\n{text}")
    return clip("\n\n".join(parts), limit)


async def _guard(guard: Guard, state: State, checked: RoundChecked) -> str:
    """Fills in the guard's result, and returns what the agent is told of it."""
    assert state.repair
    result, breakages = await guard.run(checked.patch)
    checked.guard.CopyFrom(result)
    checked.guard.SetInParent()
    excused, _ = checks.excuses(state.repair)
    fresh = [(run, names) for run, broken in breakages if (names := [n for n in broken if n not in excused])]
    if not fresh:
        return ""
    enough = checks.passed(checked) >= checks.needed_in(state)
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
