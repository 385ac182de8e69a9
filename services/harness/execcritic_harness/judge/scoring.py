"""The facts about a frozen bundle: does it pass on Gold, and how does it sort the labelled candidates?"""

import hashlib
import shlex
from collections.abc import Awaitable, Callable, Hashable, Sequence
from itertools import zip_longest
from typing import TypeVar

from execcritic.git import patches
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import BundleGated, BundleScore, CandidateVerdict
from execcritic.v1.tasks_pb2 import Candidate
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution import classifier
from execcritic_harness.execution.checkout import PatchError
from execcritic_harness.execution.concurrency import together
from execcritic_harness.execution.executor import Execution, Executor, retried
from execcritic_harness.sandbox.interface import SandboxJob

T = TypeVar("T")


class Scorer:
    def __init__(self, executor: Executor, environment: Environment, rules: pb.Rules, gold: bytes) -> None:
        self._executor = executor
        self._environment = environment
        self._rules = rules
        self._gold = gold

    async def score(self, frozen: BundleGated, candidates: Sequence[Candidate]) -> BundleScore:
        score = BundleScore(bundle_sha256=frozen.bundle_sha256)
        on_gold = await self._run(frozen, self._gold)
        if classifier.verdict(on_gold, frozen) != pb.VERDICT_PASS:
            statuses = {on_gold.report.status(name) for name in frozen.bundle.test_nodes}
            ran = on_gold.finished and statuses <= {"passed", "failed"}
            score.reason = "it fails on Gold" if ran else "it cannot be built or run on Gold"
            score.fault = pb.FAULT_BEHAVIOUR if ran else pb.FAULT_INFRASTRUCTURE
        elif await self._verdict(frozen, await self._once("comment", self._comment_only)) == pb.VERDICT_PASS:
            score.reason = "it passes when only a comment is added to the source"
            score.fault = pb.FAULT_BEHAVIOUR
        score.passes_on_gold = not score.reason
        if not score.passes_on_gold:
            return score
        given = tuple((hashlib.sha256(candidate.patch).digest(), candidate.right) for candidate in candidates)
        chosen = await self._once((given, self._rules.max_candidates), lambda: self.chosen(candidates))
        verdicts = await together(self._verdict(frozen, patch) for patch, _ in chosen)
        for (patch, right), verdict in zip(chosen, verdicts, strict=True):
            digest = hashlib.sha256(patch).hexdigest()
            score.candidates.append(CandidateVerdict(patch_sha256=digest, right=right, verdict=verdict))
        return score

    async def _once(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        key = (hashlib.sha256(self._gold).digest(), key)
        return await self._executor.once(self._environment, key, lambda: retried(work))

    async def _verdict(self, frozen: BundleGated, patch: bytes) -> pb.Verdict.ValueType:
        return classifier.verdict(await self._run(frozen, patch), frozen)

    async def _run(self, frozen: BundleGated, patch: bytes) -> Execution:
        bundle, seconds = frozen.bundle, self._rules.test_seconds
        return await self._executor.execute(self._environment, patch, bundle.patch, bundle.command, seconds)

    async def _comment_only(self) -> bytes:
        """Makes a patch that touches the files that Gold changes, and changes no behaviour."""
        layout = self._environment.runner.layout
        script = "\n".join(
            f"[ -f {path} ] && printf '\\n%s\\n' {shlex.quote(layout.comment_in(name))} >> {path}"
            for name in patches.paths(self._gold)
            if (path := shlex.quote(f"./{name}"))
        )
        async with self._executor.fresh(self._environment) as checkout:
            await checkout.workspace.run(SandboxJob(script, seconds=60))
            return await checkout.record()

    async def chosen(self, candidates: Sequence[Candidate]) -> list[tuple[bytes, bool]]:
        """Picks a fixed few, as even between right and wrong as can be, without Gold, copies or misfits."""
        limit, seen = self._rules.max_candidates, {self._gold}
        classes: dict[bool, list[tuple[bytes, bool]]] = {True: [], False: []}
        for candidate in sorted(candidates, key=lambda c: hashlib.sha256(c.patch).digest()):
            if len(classes[candidate.right]) >= limit:
                continue
            try:
                source, _ = await self._executor.source_of(self._environment, candidate.patch)
            except PatchError:
                continue
            if source.patch not in seen:
                seen.add(source.patch)
                classes[candidate.right].append((source.patch, candidate.right))
        return [one for pair in zip_longest(*classes.values()) for one in pair if one][:limit]
