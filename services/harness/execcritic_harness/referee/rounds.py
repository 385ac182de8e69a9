"""Checking one round's patch against the frozen bundles."""

import time

from execcritic.protocol.state import State
from execcritic.text import clip, encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import RoundChecked
from execcritic_harness import classifier
from execcritic_harness.checkout import Checkout, PatchError
from execcritic_harness.executor import Executor
from execcritic_harness.protection import Protection
from execcritic_harness.referee.feedback import feedback
from execcritic_harness.sandbox.interface import Environment


async def check_supplied(executor: Executor, environment: Environment, state: State) -> RoundChecked:
    try:
        source, dropped = await executor.source_of(environment, state.spec.supplied_patch)
    except PatchError as error:
        return _invalid(RoundChecked(), f"The patch does not apply: {error}")
    checked = RoundChecked(patch=source.patch, fuzzed=source.fuzzed, protected_paths=map(encodable, dropped))
    return await _run(executor, environment, state, checked)


async def check_workspace(executor: Executor, checkout: Checkout, state: State) -> RoundChecked:
    seat = state.repair
    assert seat
    whole = await checkout.patch()
    protected = await Protection(checkout.environment).protected_edits(checkout, whole)
    source = (await executor.source_of(checkout.environment, whole))[0].patch if protected else whole
    checked = RoundChecked(patch=source, protected_paths=map(encodable, protected))
    if seat.rounds and seat.last_word:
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
    return await _run(executor, checkout.environment, state, checked)


async def _run(
    executor: Executor, environment: Environment, state: State, checked: RoundChecked
) -> RoundChecked:
    if not checked.patch:
        return _invalid(checked, "The patch is empty: it changes no source.")
    rules, protection, started = state.spec.rules, Protection(environment), time.monotonic()
    told = []
    for gate in state.frozen:
        bundle = gate.bundle
        run = await executor.execute(
            environment, checked.patch, bundle.patch, bundle.command, rules.test_seconds
        )
        verdict = classifier.verdict(run, gate)
        tests = classifier.results(run, bundle.test_nodes)
        checked.checks.append(pb.Check(bundle_sha256=gate.bundle_sha256, verdict=verdict, tests=tests))
        if verdict == pb.VERDICT_FAIL:
            told.append(feedback(run, gate, protection.is_test, rules.feedback_chars))
    checked.feedback = clip("\n\n".join(told), rules.feedback_chars)
    checked.seconds = time.monotonic() - started
    return checked


def _invalid(checked: RoundChecked, reason: str) -> RoundChecked:
    checked.invalid = checked.feedback = reason
    return checked
