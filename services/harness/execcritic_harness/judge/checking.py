"""Finds what is wrong with a task, before any model is paid to work on it."""

from execcritic.v1.events_pb2 import TaskCheck
from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness.environments.environment import Environment
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.execution.checkout import PatchError
from execcritic_harness.execution.executor import Executor, retried
from execcritic_harness.judge.hidden import HiddenTests


async def check_task(
    executor: Executor, environment: Environment, answers: Answers, hidden: HiddenTests, runs: int
) -> TaskCheck:
    check = TaskCheck()
    for index, candidate in enumerate(answers.candidates):
        try:
            await retried(lambda: executor.normalise(environment, candidate.patch))  # noqa: B023
        except PatchError:
            check.misfit_candidates.append(index)
    try:
        gold = await hidden.gold()
        if answers.fail_to_pass:
            await _check_tests(check, hidden, gold, len(answers.fail_to_pass), runs)
    except BuildError as error:
        check.broken = str(error)
    return check


async def _check_tests(check: TaskCheck, hidden: HiddenTests, gold: bytes, must_fail: int, runs: int) -> None:
    on_gold, on_base = [], []
    for _ in range(runs):
        if gold:
            run = await hidden.run_anew(gold)
            if not run.finished or run.report.canary_passed:
                check.broken = f"on Gold, {(await hidden.grade(gold)).reason}"
            left_out = await hidden.left_out(run)
            check.left_out[:] = [index for index, name in enumerate(hidden.names) if name in left_out]
            on_gold.append(await hidden.failing(run))
        on_base.append(await hidden.failing(await hidden.run_anew(b"")))
    for index, name in enumerate(hidden.names):
        with_fix, without = ({name in failed for failed in side} for side in (on_gold, on_base))
        if len(with_fix) > 1 or len(without) > 1:
            check.flaky.append(index)
        elif with_fix == {True}:
            check.failing_on_gold.append(index)
        elif without == {False} and index < must_fail and index not in check.left_out:
            check.passing_on_base.append(index)
