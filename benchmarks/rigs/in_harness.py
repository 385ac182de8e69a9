"""Run in a harness's pod: times a fresh Base and an empty command, in a new pod and in a test pod.

A new pod's check of its network is left out, since that is mostly a fixed wait.
"""

import asyncio
import json
import sys
import time

from execcritic.settings import Settings, load_settings
from execcritic.v1.tasks_pb2 import ContainerImage, Recipe
from execcritic_harness.execution.executor import Executor
from execcritic_harness.sandbox.interface import SandboxJob
from execcritic_harness.sandbox.locate import open_sandbox


async def measure(settings: Settings, image: ContainerImage, rounds: int) -> dict[str, list[float]]:
    async with open_sandbox(settings) as sandbox:
        built = await Executor(sandbox, settings).environments.get(Recipe(image=image, runner="unittest"))
        seconds: dict[str, list[float]] = {"scratch": [], "workspace": []}
        for kind, times in seconds.items():
            for _ in range(rounds + 1):
                started, workspace = time.monotonic(), getattr(sandbox, kind)(built.image)
                assert (await workspace.run(SandboxJob("", 600))).exit_code == 0
                times.append(time.monotonic() - started)
                # As a test run would, this leaves something to undo.
                used = await workspace.run(SandboxJob("[ ! -e new ] && touch new /tmp/new calc.py", 600))
                assert used.exit_code == 0
                await workspace.close()
    return {"test_pod": seconds["scratch"][1:], "new_pod": seconds["workspace"][1:]}


if __name__ == "__main__":
    unchecked = load_settings(flags={"sandbox": {"kubernetes": {"check_network": False}}})
    print(json.dumps(asyncio.run(measure(unchecked, ContainerImage(name=sys.argv[1]), int(sys.argv[2])))))
