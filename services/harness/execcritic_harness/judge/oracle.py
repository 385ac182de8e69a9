"""Chooses the oracle: one hidden test, cut free of the others, that fails on Base and passes on Gold."""

import random
from collections.abc import Mapping, Sequence

from execcritic.git import patches
from execcritic.v1.episodes_pb2 import Bundle
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution import classifier
from execcritic_harness.execution.executor import Execution, Executor, retried
from execcritic_harness.judge.hidden import HiddenTests
from execcritic_harness.languages.isolation import Case, isolate
from execcritic_harness.runners import commands

TESTS_TRIED = 10
FILES_TRIED = 12
"""A test that needs some of more files than this is passed over."""


class Oracle:
    def __init__(
        self, executor: Executor, environment: Environment, hidden: HiddenTests, seconds: int
    ) -> None:
        self._executor = executor
        self._environment = environment
        self._hidden = hidden
        self._seconds = seconds

    async def choose(self, seed: int) -> Bundle | None:
        on_gold, names = await self._hidden.on_gold(), sorted(self._hidden.fail_to_pass)
        random.Random(seed).shuffle(names)
        # A hidden test's listed name can be its docstring, which the repair agent must not see.
        ids = dict.fromkeys(record.id for name in names for record in self._hidden.records(on_gold, name))
        versions = await retried(self._versions)
        for test_id in [test_id for test_id in ids if on_gold.status(test_id) == "passed"][:TESTS_TRIED]:
            cases = [other for other in on_gold.ids if other.partition("[")[0] == test_id.partition("[")[0]]
            if bundle := await self._alone(Case(test_id, cases.index(test_id), len(cases)), versions):
                return bundle
        return None

    async def _alone(self, case: Case, versions: Mapping[str, tuple[bytes, bytes]]) -> Bundle | None:
        cut = {path: isolate(path, old, new, case) for path, (old, new) in versions.items()}
        patch = await retried(
            lambda: self._patch({p: one.text for p, one in cut.items() if one.text != versions[p][1]})
        )
        others = [path for path in patches.paths(patch) if not (path in cut and cut[path].holds_test)]
        # A case that is now its test's only one may have another id.
        name = case.id.partition("[")[0] if any(one.renumbered for one in cut.values()) else case.id
        recipe, hidden = self._environment.recipe, self._hidden
        alone = commands.call(recipe, self._environment.runner.of_test(name))
        for command in dict.fromkeys((alone, await hidden.command([case.id]), await hidden.command())):
            if bundle := await self._least(Bundle(patch=patch, command=command, test_nodes=[name]), others):
                fails = not classifier.passes(await self._run(b"", bundle), bundle.test_nodes)
                if fails:
                    return bundle
        return None

    async def _least(self, whole: Bundle, others: Sequence[str]) -> Bundle | None:
        """Returns the bundle without each other file that it can pass on Gold without."""
        if least := await self._passing(whole, others):
            return least
        if not 0 < len(others) <= FILES_TRIED or not (least := await self._passing(whole, ())):
            return None
        for path in others if others[1:] else ():
            least = await self._passing(least, [path]) or least
        return least

    async def _passing(self, bundle: Bundle, dropped: Sequence[str]) -> Bundle | None:
        less = Bundle(patch=patches.without(bundle.patch, dropped), command=bundle.command)
        run, (name,) = await self._run(await self._hidden.gold(), less), bundle.test_nodes
        less.test_nodes.extend({record.id for record in run.report.records(name)})
        return less if len(less.test_nodes) == 1 and classifier.passes(run, less.test_nodes) else None

    async def _run(self, source: bytes, bundle: Bundle) -> Execution:
        return await self._executor.execute(
            self._environment, source, bundle.patch, bundle.command, self._seconds
        )

    async def _versions(self) -> dict[str, tuple[bytes, bytes]]:
        """Returns each code file of the hidden tests, on Base and with them."""
        patch, is_code = await self._hidden.patch(), self._environment.runner.layout.is_code
        async with self._executor.fresh(self._environment) as checkout:
            await checkout.apply([patch])
            found = {path: await checkout.versions(path) for path in filter(is_code, patches.paths(patch))}
        return {path: (old or b"", new) for path, (old, new) in found.items() if new}

    async def _patch(self, files: Mapping[str, bytes]) -> bytes:
        async with self._executor.fresh(self._environment) as checkout:
            await checkout.apply([await self._hidden.patch()])
            await checkout.write(files)
            await checkout.record()
            return await checkout.patch()
