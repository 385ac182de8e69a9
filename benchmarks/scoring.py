"""Scoring groups of 8 bundles on Base, Gold and the candidates. `value` is the peer's time over ours.

Both sides stop at B = 0 or G = 0. Ours starts each group with nothing remembered, and
also makes the second run on Base and the run with only a comment added. The peer gets its patches ready made.
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path

from families.corpus import RULES, TASKS, Group, load
from peers.checkouts import Checkouts, open_checkouts

from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.turns_pb2 import SubmitTest
from execcritic_harness.execution.executor import Executor
from execcritic_harness.judge.scoring import Scorer
from execcritic_harness.referee.gate import Gate
from support import contract
from support.harness import Driver, open_driver

Score = tuple[bool, bool, list[bool]]
"""B, G and each candidate's PASS."""


async def ours(harness: Executor, judge: Executor, group: Group, bundle: pb.Bundle) -> Score:
    submission = SubmitTest(command=bundle.command, contract=json.dumps(contract(*bundle.test_nodes)))
    gated = await Gate(harness, group.environment, RULES).submitted(bundle.patch, submission)
    if not gated.bundle_sha256:
        return False, False, []
    score = await Scorer(judge, group.environment, RULES, group.gold).score(gated, group.candidates)
    return True, score.passes_on_gold, [c.verdict == pb.VERDICT_PASS for c in score.candidates]


async def theirs(peer: Checkouts, group: Group, chosen: list[bytes], bundle: pb.Bundle) -> Score:
    if await peer.passes(b"", bundle):
        return False, False, []
    if not await peer.passes(group.gold, bundle):
        return True, False, []
    return True, True, list(await asyncio.gather(*(peer.passes(patch, bundle) for patch in chosen)))


async def measure(driver: Driver, group: Group) -> tuple[float, float, int]:
    cores, scorer = (
        driver.settings.sandbox.parallel,
        Scorer(driver.executor, group.environment, RULES, group.gold),
    )
    chosen = [patch for patch, _ in await scorer.chosen(group.candidates)]
    async with open_checkouts(driver.sandbox, group.environment, cores) as peer:
        await asyncio.gather(*(peer.passes(group.gold, group.bundles[0]) for _ in range(cores)))
        peer.runs, started = 0, time.monotonic()
        expected = await asyncio.gather(*(theirs(peer, group, chosen, bundle) for bundle in group.bundles))
        peer_seconds = time.monotonic() - started
    # The gate and the judge are two processes, so they share no run.
    harness, judge = (
        Executor(driver.sandbox, driver.settings).for_group("run", pb.EpisodeSpec()) for _ in range(2)
    )
    started = time.monotonic()
    scores = await asyncio.gather(*(ours(harness, judge, group, bundle) for bundle in group.bundles))
    seconds = time.monotonic() - started
    if scores != expected:
        raise SystemExit(f"the two sides disagree on {group.name}:\n{scores}\n{expected}")
    return seconds, peer_seconds, peer.runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    total = peer_total = 0.0
    print("| task | peer's runs | peer, s | ours, s | ratio |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as home, open_driver(Path(home)) as driver:
        for name in parser.parse_args().tasks:
            seconds, peer, runs = driver.wait(measure(driver, load(driver, name)))
            total, peer_total = total + seconds, peer_total + peer
            print(
                f"| {name} | {runs} | {peer:.1f} | {seconds:.1f} | {peer / seconds:.1f} |",
                flush=True,
            )
    print(json.dumps({"value": round(peer_total / total, 2), "seconds": total, "peer_seconds": peer_total}))


if __name__ == "__main__":
    main()
