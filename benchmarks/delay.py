"""From a model's reply to its next request, for `git status` on Django. `value` is a ratio of medians.

The peer is that command in a bare sandbox. It runs while the scripted model thinks, so the two alternate.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from families.corpus import CORPUS, require_corpus

from execcritic.inputs.tasks import read_tasks
from execcritic_cli.demo.server import ScriptedServer, turn_of
from execcritic_harness.sandbox.bubblewrap.program import find_bubblewrap
from support import SUBMIT, Cli, bash
from support.harness import open_driver

TASK, COMMAND = "django__django-15789", "git status"
WARM_UP_TURNS = 5
BARE = """--unshare-all --die-with-parent --new-session --clearenv --cap-drop ALL --setenv PATH /usr/bin
--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
--proc /proc --dev /dev --tmpfs /tmp"""


class Timer:
    def __init__(self, bare: list[str], turns: int) -> None:
        self.ours: list[float] = []
        self.peer: list[float] = []
        self.agree = True
        self._bare, self._turns = bare, turns
        self._replied, self._expected = 0.0, ""

    def __call__(self, request: dict) -> dict:
        if turn := turn_of(request):
            self.ours.append(time.monotonic() - self._replied)
            self.agree &= self._expected in request["messages"][-1]["content"]
        if turn >= self._turns:
            self._turns, self._expected = 0, ""
            return SUBMIT
        # What the last turn left to do would otherwise slow the peer.
        time.sleep(0.1)
        started = time.monotonic()
        self._expected = subprocess.run(self._bare, capture_output=True, text=True, check=True).stdout.strip()
        self.peer.append(time.monotonic() - started)
        self._replied = time.monotonic()
        return bash(COMMAND)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100)
    turns = parser.parse_args().turns + WARM_UP_TURNS
    require_corpus()
    (task,) = read_tasks(CORPUS / "tasks.jsonl", frozenset([TASK]))
    with tempfile.TemporaryDirectory() as scratch:
        with open_driver(Path(scratch, "home")) as driver:
            repo = driver.wait(driver.executor.environments.get(task.task().recipe)).image.repo
        overlay = ["--overlay-src", str(repo), "--tmp-overlay", "/repo", "--chdir", "/repo"]
        program = asyncio.run(find_bubblewrap(driver.settings))
        timer = Timer([str(program), *BARE.split(), *overlay, *COMMAND.split()], turns)
        with ScriptedServer(timer) as server:
            flags = ["--ids", TASK, "--tests", "none", "--model", "scripted", "--model-url", server.url]
            Cli(Path(scratch, "home"))("run", CORPUS / "tasks.jsonl", *flags, "--out", Path(scratch, "log"))
    if not timer.agree or len(timer.ours) < turns:
        raise SystemExit("the two sides disagree on the command's output")
    ours, peer = (1000 * statistics.median(side[WARM_UP_TURNS:turns]) for side in (timer.ours, timer.peer))
    print(json.dumps({"value": round(ours / peer, 2), "ms": round(ours, 1), "peer_ms": round(peer, 1)}))


if __name__ == "__main__":
    main()
