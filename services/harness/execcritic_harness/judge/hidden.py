"""A task's hidden tests: grading a patch with them, and choosing the oracle among them."""

import random

from execcritic.v1.episodes_pb2 import Bundle
from execcritic.v1.events_pb2 import Grade
from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness import classifier, patches
from execcritic_harness.checkout import PatchError
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.executor import Execution, Executor, retried
from execcritic_harness.runners import commands
from execcritic_harness.sandbox.interface import Environment


class HiddenTests:
    def __init__(self, executor: Executor, environment: Environment, answers: Answers, seconds: int) -> None:
        self._executor = executor
        self._environment = environment
        self._answers = answers
        self._seconds = seconds
        self._patches: dict[str, bytes] = {}
        self._runs: dict[tuple[bytes, str], Execution] = {}

    async def gold(self) -> bytes:
        return await self._normalised("patch", self._answers.gold)

    async def grade(self, patch: bytes) -> Grade:
        """Of a patch as git writes it."""
        if not patch:
            return Grade(reason="the patch is empty")
        command = await self._whole_command()
        run = await self._run(patch, command)
        names = [*self._answers.fail_to_pass, *self._answers.pass_to_pass]
        failed = {name for name in names if run.report.status(name) != "passed"}
        skipped = {name for name in failed if run.report.status(name) in ("skipped", "xfailed")}
        if skipped and self._answers.gold:
            on_gold = (await self._run(await self.gold(), command)).report
            failed -= {name for name in skipped if on_gold.status(name) == run.report.status(name)}
        if run.limit:
            reason = f"the run exceeded the sandbox's {run.limit} limit"
        elif not run.finished:
            reason = "the runner stopped before its end"
        else:
            reason = "hidden tests fail" if failed else ""
        return Grade(
            resolved=not reason,
            fail_to_pass_failed=len(failed.intersection(self._answers.fail_to_pass)),
            pass_to_pass_failed=len(failed.intersection(self._answers.pass_to_pass)),
            reason=reason,
        )

    async def oracle(self, seed: int) -> Bundle | None:
        """One hidden test that is seen to fail on Base and pass on Gold, run alone if it can be."""
        recipe, gold, whole = self._environment.recipe, await self.gold(), await self._whole_command()
        on_gold = await self._run(gold, whole)
        names = sorted(self._answers.fail_to_pass)
        random.Random(seed).shuffle(names)
        # A hidden test's listed name can be its docstring, which the repair agent must not see.
        for test_id in dict.fromkeys(record.id for name in names for record in on_gold.report.records(name)):
            alone = commands.call(recipe, [commands.RUNNERS[recipe.runner].selector_of_test(test_id)])
            for command in dict.fromkeys((alone, whole)):
                fixed = classifier.passes(await self._run(gold, command), [test_id])
                if fixed and not classifier.passes(await self._run(b"", command), [test_id]):
                    return Bundle(patch=await self._tests(), command=command, test_nodes=[test_id])
        return None

    async def _tests(self) -> bytes:
        return await self._normalised("test_patch", self._answers.test_patch)

    async def _normalised(self, key: str, patch: bytes) -> bytes:
        if key not in self._patches:
            try:
                supplied = await retried(lambda: self._executor.normalise(self._environment, patch))
            except PatchError:
                # What git said would quote the answers.
                raise BuildError(f"the task's `{key}` does not apply to its Base. Correct the row.") from None
            self._patches[key] = supplied.patch
        return self._patches[key]

    async def _whole_command(self) -> str:
        recipe, answers = self._environment.recipe, self._answers
        listed = [
            name.partition("::")[0] for name in (*answers.fail_to_pass, *answers.pass_to_pass) if "::" in name
        ]
        targets = answers.test_targets or list(dict.fromkeys(listed))
        return commands.call(
            recipe, targets or commands.selectors_of_files(recipe, patches.paths(await self._tests()))
        )

    async def _run(self, patch: bytes, command: str) -> Execution:
        if (patch, command) not in self._runs:
            tests = await self._tests()
            run = await self._executor.execute(self._environment, patch, tests, command, self._seconds)
            self._runs[patch, command] = run
        return self._runs[patch, command]
