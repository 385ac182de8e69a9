"""How the cost grows with ten times the work. `value` is the largest factor, which should not pass 10.

Cost is CPU time. For turns and episodes it is that of the broker, the services, the sandboxes and the
command. For history it is that of the four services, from their start until they are ready.
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path

from rigs.load import Player, Rig, open_rig

from execcritic.bus.group_consumer import COMMIT_SECONDS
from execcritic.stack import processes
from execcritic.stack.local import SERVICES


def restart(rig: Rig) -> dict[str, float]:
    stack = rig.stack
    time.sleep(COMMIT_SECONDS)
    processes.stop([stack.children[name] for name in SERVICES], gently=False)
    for name in SERVICES:
        stack.start_service(name, die_with_parent=True)
    assert all(asyncio.run(stack.healthy(name, 300)) for name in SERVICES)
    services = [stack.children[name].process() for name in SERVICES]
    return {
        "cpu_seconds": round(sum(sum(process.cpu_times()[:2]) for process in services), 2),
        "mib": sum(process.memory_info().rss for process in services) >> 20,
        "turns": rig.turns,
    }


def play(rig: Rig, episodes: int, turns: int) -> dict[str, float]:
    cost = rig.play(episodes, Player(turns))
    return {"cpu_seconds": round(sum(cost.cpu.values()), 2), "log_bytes": cost.log_bytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20, help="The smaller count of turns and of episodes.")
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as scratch, open_rig(Path(scratch), workers=8) as rig:
        small = {"turns": play(rig, 4, size), "episodes": play(rig, size, 6), "history": restart(rig)}
        large = {"turns": play(rig, 4, 10 * size), "episodes": play(rig, 10 * size, 6)}
        rig.play(8, Player(round((10 * small["history"]["turns"] - rig.turns) / 8)))
        large["history"] = restart(rig)
    factors = {name: round(large[name]["cpu_seconds"] / small[name]["cpu_seconds"], 1) for name in small}
    print(json.dumps({"value": max(factors.values()), **factors, "small": small, "large": large}))


if __name__ == "__main__":
    main()
