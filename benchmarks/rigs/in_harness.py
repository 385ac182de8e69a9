"""Run in a harness's pod: times a fresh Base and an empty command, in a new pod and in a test pod.

A new pod's check of its network is left out, since that is mostly a fixed wait.
"""

import asyncio
import json
import sys
import time

from execcritic.settings import load_settings
from execcritic.v1.tasks_pb2 import ContainerImage, Recipe
from execcritic_harness.execution.executor import Executor
from execcritic_harness.sandbox.interface import SandboxJob
from execcritic_harness.sandbox.locate import open_sandbox


async def main(recipe: Recipe, rounds: int) -> None:
    settings = load_settings(flags={"sandbox": {"kubernetes": {"check_network": False}}})
    async with open_sandbox(settings) as sandbox:
        image = (await Executor(sandbox, settings).environments.get(recipe)).image
        seconds: dict[str, list[float]] = {"scratch": [], "workspace": []}
        for kind, times in seconds.items():
            for _ in range(rounds + 1):
                started, workspace = time.monotonic(), getattr(sandbox, kind)(image)
                assert (await workspace.run(SandboxJob("", 600))).exit_code == 0
                times.append(time.monotonic() - started)
                # As a test run would, this leaves something to undo.
                used = await workspace.run(SandboxJob("[ ! -e new ] && touch new /tmp/new calc.py", 600))
                assert used.exit_code == 0
                await workspace.close()
    print(json.dumps({"test_pod": seconds["scratch"][1:], "new_pod": seconds["workspace"][1:]}))


asyncio.run(main(Recipe(image=ContainerImage(name=sys.argv[1]), runner="unittest"), int(sys.argv[2])))
