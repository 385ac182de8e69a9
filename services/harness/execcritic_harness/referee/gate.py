"""The gate: a bundle freezes if it is valid and fails cleanly on Base, twice."""

import time

from execcritic.git import patches
from execcritic.protocol.bundles import bundle_sha256, parse_contract
from execcritic.text import encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import BundleGated
from execcritic.v1.turns_pb2 import SubmitTest
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution import classifier
from execcritic_harness.execution.checkout import PatchError
from execcritic_harness.execution.classifier import Refused
from execcritic_harness.execution.executor import Execution, Executor
from execcritic_harness.execution.protection import Protection
from execcritic_harness.runners.commands import call, check_command


class Gate:
    def __init__(self, executor: Executor, environment: Environment, rules: pb.Rules) -> None:
        self._executor = executor
        self._environment = environment
        self._protection = Protection(environment)
        self._rules = rules

    async def submitted(self, patch: bytes, submission: SubmitTest) -> BundleGated:
        bundle = pb.Bundle(patch=patch, command=submission.command)
        try:
            contract = parse_contract(submission.contract)
        except ValueError as error:
            return _refuse(bundle, Refused(pb.REFUSAL_BAD_CONTRACT, f"The contract is not valid: {error}"))
        bundle.contract = contract.canonical()
        bundle.test_nodes.extend(dict.fromkeys(contract.test_nodes))
        return await self._gate(bundle)

    async def supplied(self, given: pb.Bundle) -> BundleGated:
        try:
            patch = (await self._executor.normalise(self._environment, given.patch)).patch
        except PatchError as error:
            return _refuse(given, Refused(pb.REFUSAL_BAD_PATCH, f"The test patch does not apply: {error}"))
        recipe = self._environment.recipe
        command = given.command or call(recipe, self._environment.runner.of_files(patches.paths(patch)))
        bundle = pb.Bundle(patch=patch, command=command, contract=given.contract, test_nodes=given.test_nodes)
        return await self._gate(bundle)

    async def oracle(self, bundle: pb.Bundle) -> BundleGated:
        """Freezes a hidden test. It may import what Gold adds, so any steady FAIL will do."""
        if not bundle.test_nodes:
            return _refuse(
                bundle, Refused(pb.REFUSAL_NO_ORACLE, "No hidden test fails on Base and passes on Gold.")
            )
        started = time.monotonic()
        for repeat in range(2):
            execution = await self._run(bundle, repeat)
            if classifier.passes(execution, bundle.test_nodes):
                return _refuse(bundle, Refused(pb.REFUSAL_FLAKY, "The hidden test can pass on Base."))
        return self._conclude(bundle, None, execution, started)

    async def _gate(self, bundle: pb.Bundle) -> BundleGated:
        if refused := await self._invalid(bundle):
            return _refuse(bundle, refused)
        started = time.monotonic()
        first = await self._run(bundle)
        declared = list(bundle.test_nodes) or await self._brought(bundle, first)
        if refused := classifier.unclean(first, declared, self._protection.is_test):
            return self._conclude(bundle, refused, first, started)
        bundle.test_nodes[:] = declared
        second = await self._run(bundle, repeat=1)
        agrees = classifier.results(first, declared) == classifier.results(second, declared)
        if not agrees or classifier.unclean(second, declared, self._protection.is_test):
            refused = Refused(pb.REFUSAL_FLAKY, "A second run on the unfixed repository gave other results.")
        gated = self._conclude(bundle, refused, second, started)
        for test in gated.tests:
            test.unwatched = any(record.unwatched for record in second.report.records(test.id))
        return gated

    async def _invalid(self, bundle: pb.Bundle) -> Refused | None:
        if not bundle.patch:
            return Refused(pb.REFUSAL_BAD_PATCH, "The patch is empty. Write the test into the repository.")
        others = [path for path in patches.paths(bundle.patch) if not self._protection.is_test(path)]
        if any(map(self._protection.is_mixed, others)):
            async with self._executor.fresh(self._environment) as checkout:
                await checkout.apply([bundle.patch])
                others = await self._protection.source_edits(checkout, bundle.patch)
        if others:
            listed = encodable(", ".join(others[:20]))
            return Refused(pb.REFUSAL_NOT_ONLY_TESTS, f"Only tests may change. Restore or remove: {listed}")
        try:
            check_command(
                self._environment.runner, self._environment.recipe, bundle.command, bundle.test_nodes
            )
        except ValueError as error:
            return Refused(pb.REFUSAL_BAD_COMMAND, f"The command is not valid: {error}")
        return None

    async def _brought(self, bundle: pb.Bundle, run: Execution) -> list[str]:
        """Returns the tests that a patch adds, or whose result it changes.

        If there are none, all that ran.
        """
        recipe = self._environment.recipe
        runner, command = self._environment.runner, bundle.command
        if runner.by_file:
            old = runner.of_files(patches.existing(bundle.patch))
            command = call(recipe, old) if old else ""
        if not command or not run.report.ids:
            return run.report.ids
        before = await self._executor.execute(self._environment, b"", b"", command, self._rules.test_seconds)
        changed = [name for name in run.report.ids if run.report.status(name) != before.report.status(name)]
        return changed or run.report.ids

    async def _run(self, bundle: pb.Bundle, repeat: int = 0) -> Execution:
        seconds = self._rules.test_seconds
        return await self._executor.execute(
            self._environment, b"", bundle.patch, bundle.command, seconds, repeat
        )

    def _conclude(
        self, bundle: pb.Bundle, refused: Refused | None, run: Execution, started: float
    ) -> BundleGated:
        gated = (
            _refuse(bundle, refused)
            if refused
            else BundleGated(
                bundle=bundle, bundle_sha256=bundle_sha256(bundle), guarded=run.report.canary_ran
            )
        )
        gated.output = run.output[-self._rules.refusal_chars :]
        gated.tests.extend(classifier.results(run, bundle.test_nodes))
        gated.seconds = time.monotonic() - started
        return gated


def _refuse(bundle: pb.Bundle, refused: Refused) -> BundleGated:
    return BundleGated(bundle=bundle, refusal=refused.refusal, reason=refused.reason)
