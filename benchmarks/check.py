"""One repair check at a time, on Gold and each candidate. `value` is the peer's time over ours.

As in an episode, the gate has run the bundle before, and each patch is one that neither side has seen.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from families.corpus import RULES, TASKS, Group, load
from peers.checkouts import open_checkouts

from execcritic.v1 import episodes_pb2 as pb
from execcritic_harness.execution import classifier
from execcritic_harness.execution.executor import Executor
from execcritic_harness.execution.protection import Protection
from execcritic_harness.judge.scoring import Scorer
from execcritic_harness.referee.feedback import feedback
from execcritic_harness.referee.gate import Gate
from support.harness import Driver, open_driver


async def measure(driver: Driver, group: Group) -> tuple[float, float, int]:
    environment, bundle = group.environment, group.bundles[0]
    chosen = await Scorer(driver.executor, environment, RULES, group.gold).chosen(group.candidates)
    sources = [group.gold, *(patch for patch, _ in chosen if patch)]
    executor = Executor(driver.sandbox, driver.settings)
    frozen = await Gate(executor, environment, RULES).supplied(bundle)
    seconds = peer_seconds = 0.0
    async with open_checkouts(driver.sandbox, environment, 1) as peer:
        await peer.passes(b"", bundle)
        for source in sources:
            started = time.monotonic()
            expected = await peer.passes(source, bundle)
            between = time.monotonic()
            run = await executor.execute(
                environment, source, bundle.patch, bundle.command, RULES.test_seconds
            )
            if not (passes := classifier.verdict(run, frozen) == pb.VERDICT_PASS):
                feedback(run, frozen, Protection(environment).is_test, RULES.feedback_chars)
            seconds, peer_seconds = seconds + time.monotonic() - between, peer_seconds + between - started
            if passes != expected:
                raise SystemExit(f"the two sides disagree on {group.name}:\n{source.decode()}")
    return seconds, peer_seconds, len(sources)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    total = peer_total = 0.0
    print("| task | peer, ms | ours, ms | ratio |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as home, open_driver(Path(home)) as driver:
        for name in parser.parse_args().tasks:
            seconds, peer, count = driver.wait(measure(driver, load(driver, name)))
            total, peer_total = total + seconds, peer_total + peer
            each = " | ".join(f"{1000 * side / count:.0f}" for side in (peer, seconds))
            print(f"| {name} | {each} | {peer / seconds:.1f} |", flush=True)
    print(json.dumps({"value": round(peer_total / total, 2), "seconds": total, "peer_seconds": peer_total}))


if __name__ == "__main__":
    main()
