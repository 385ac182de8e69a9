"""A task's hidden tests: grading a patch with them, and choosing the oracle among them."""

import random

from execcritic.v1.episodes_pb2 import Bundle
from execcritic.v1.events_pb2 import Grade
from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness import classifier, patches
from execcritic_harness.checkout import PatchError
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.executor import Execution, Executor, retried
from execcritic_harness.languages import rust
from execcritic_harness.protection import Protection
from execcritic_harness.runners import commands
from execcritic_harness.runners.report import Report
from execcritic_harness.sandbox.interface import Environment

_SKIPS = ("skipped", "xfailed")


class HiddenTests:
    def __init__(self, executor: Executor, environment: Environment, answers: Answers, seconds: int) -> None:
        self._executor = executor
        self._environment = environment
        self._answers = answers
        self._seconds = seconds
        self._runner = commands.RUNNERS[environment.recipe.runner]
        self._patches: dict[str, bytes] = {}
        self._runs: dict[tuple[bytes, str], Execution] = {}

    @property
    def names(self) -> list[str]:
        return [*self._answers.fail_to_pass, *self._answers.pass_to_pass]

    async def gold(self) -> bytes:
        return await self._normalised("patch", self._answers.gold, self._answers.gold_reversed)

    async def grade(self, patch: bytes) -> Grade:
        """Of a patch as git writes it."""
        if not patch:
            return Grade(reason="the patch is empty")
        command = await self._whole_command()
        run = await self._run(patch, command)
        failed = await self.failing(run)
        if run.limit:
            reason = f"the run exceeded the sandbox's {run.limit} limit"
        elif not run.finished:
            reason = "the runner stopped before its end"
        elif failed:
            reason = "hidden tests fail"
        else:
            guarded = run.report.guarded or (await self._on_gold()).guarded
            reason = "a test that must fail did not" if classifier.tampered(run, guarded) else ""
        return Grade(
            resolved=not reason,
            fail_to_pass_failed=len(failed.intersection(self._answers.fail_to_pass)),
            pass_to_pass_failed=len(failed.intersection(self._answers.pass_to_pass)),
            reason=reason,
        )

    async def failing(self, run: Execution) -> set[str]:
        """Gold settles what a list leaves open: a skip, and a name that stands for several tests."""
        report = run.report
        failed = {name for name in self.names if report.status(name) != "passed"}
        unclear = {
            name
            for name in self.names
            if report.status(name) in _SKIPS or len({record.id for record in report.records(name)}) > 1
        }
        if not (unclear & failed and self._answers.gold):
            return failed
        gold = await self._on_gold()

        def as_on_gold(name: str) -> bool:
            wanted = {record.id: gold.status(record.id) for record in gold.records(name)}
            if "passed" in wanted.values():
                return all(report.status(test) == "passed" for test, s in wanted.items() if s == "passed")
            return report.status(name) == gold.status(name) and gold.status(name) in _SKIPS

        return failed - {name for name in unclear if as_on_gold(name)}

    async def run_anew(self, patch: bytes) -> Execution:
        command = await self._whole_command()
        self._runs.pop((patch, command), None)
        return await self._run(patch, command)

    async def oracle(self, seed: int) -> Bundle | None:
        """One hidden test that is seen to fail on Base and pass on Gold, run alone if it can be."""
        recipe, gold, whole = self._environment.recipe, await self.gold(), await self._whole_command()
        on_gold = await self._run(gold, whole)
        names = sorted(self._answers.fail_to_pass)
        random.Random(seed).shuffle(names)
        # A hidden test's listed name can be its docstring, which the repair agent must not see.
        for test_id in dict.fromkeys(record.id for name in names for record in on_gold.report.records(name)):
            alone = commands.call(recipe, self._runner.of_test(test_id))
            for command in dict.fromkeys((alone, whole)):
                fixed = classifier.passes(await self._run(gold, command), [test_id])
                if fixed and not classifier.passes(await self._run(b"", command), [test_id]):
                    return Bundle(patch=await self._tests(), command=command, test_nodes=[test_id])
        return None

    async def _on_gold(self) -> Report:
        return (await self._run(await self.gold(), await self._whole_command())).report

    async def _tests(self) -> bytes:
        """Data sets split a fix from its tests by file, which leaves Rust's unit tests in Gold."""
        tests = await self._normalised("test_patch", self._answers.test_patch)
        if "tests" not in self._patches:
            gold, protection = await self.gold(), Protection(self._environment)
            mixed = set(filter(protection.is_mixed, patches.paths(gold))) - set(patches.paths(tests))
            self._patches["tests"] = (
                await retried(lambda: self._with_tests_of(gold, mixed, tests)) if mixed else tests
            )
        return self._patches["tests"]

    async def _with_tests_of(self, gold: bytes, paths: set[str], tests: bytes) -> bytes:
        async with self._executor.fresh(self._environment) as checkout:
            await checkout.apply([gold])
            versions = {path: await checkout.versions(path) for path in paths}
        async with self._executor.fresh(self._environment) as checkout:
            await checkout.apply([tests])
            await checkout.write(
                {p: rust.join(old, new) for p, (old, new) in versions.items() if old and new}
            )
            await checkout.record()
            return await checkout.patch()

    async def _normalised(self, key: str, patch: bytes, reverse: bool = False) -> bytes:
        if key not in self._patches:
            try:
                supplied = await retried(lambda: self._executor.normalise(self._environment, patch, reverse))
            except PatchError:
                # What git said would quote the answers.
                raise BuildError(f"the task's `{key}` does not apply to its Base. Correct the row.") from None
            self._patches[key] = supplied.patch
        return self._patches[key]

    async def _whole_command(self) -> str:
        derived = self._runner.of_hidden(self.names, patches.paths(await self._tests()))
        return commands.call(self._environment.recipe, self._answers.test_targets or derived)

    async def _run(self, patch: bytes, command: str) -> Execution:
        if (patch, command) not in self._runs:
            tests = await self._tests()
            run = await self._executor.execute(self._environment, patch, tests, command, self._seconds)
            self._runs[patch, command] = run
        return self._runs[patch, command]
