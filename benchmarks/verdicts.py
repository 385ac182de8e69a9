"""Our verdict on each probe, beside that of the swebench package. `value` is how many we get wrong."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import uv

from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness.sandbox.interface import EXCHANGE, SandboxJob
from support import write_tree
from support.harness import open_driver
from support.probes import BASE, FILE, GOLD, PROBES, Hidden

PEER = "swebench==5.0.2"
COMMANDS = {"pytest": "pytest -rA", "unittest": "python -m unittest -v"}


def peer_log(driver: Any, environment: Any, hidden: Hidden, patch: str, constants: dict[str, Any]) -> str:
    """Follows the steps of SWE-bench's evaluation, in our sandbox in place of its container."""
    attempts = " || { git checkout -q -- .; git clean -fdq; false; } || ".join(
        f"{command} {EXCHANGE}/patch" for command in constants["apply"]
    )
    script = f"""{attempts} || {{ echo {shlex.quote(constants["not_applied"])}; exit; }}
        git checkout HEAD {FILE}; git apply {EXCHANGE}/tests
        echo {shlex.quote(constants["start"])}
        {COMMANDS[hidden.runner]} {FILE}
        printf '%s\\n%s: %d\\n' {shlex.join([constants["end"], constants["exit"]])} $?"""
    files = {"patch": patch.encode(errors="surrogateescape"), "tests": hidden.patch.encode()}
    return str(
        driver.wait(
            driver.executor.open(environment).workspace.run(SandboxJob(script, 60, files=files))
        ).output
    )


def ask_peer(request: object) -> Any:
    script = Path(__file__).parent / "peers/swebench_grading.py"
    command = [uv.find_uv_bin(), "run", "-q", "--no-project", "--isolated", "--with", PEER, str(script)]
    done = subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    probes, constants, ours, logs = PROBES, ask_peer(None), [], []
    with tempfile.TemporaryDirectory() as scratch, open_driver(Path(scratch, "home")) as driver:
        repo = write_tree(Path(scratch, "repo"), BASE)
        for probe in probes:
            hidden = probe.hidden
            environment = driver.build(repo, runner=hidden.runner)
            answers = Answers(gold=GOLD.encode(), test_patch=hidden.patch.encode(), fail_to_pass=hidden.names)
            ours.append(driver.resolves(environment, answers, probe.patch))
            runs = [peer_log(driver, environment, hidden, patch, constants) for patch in (GOLD, probe.patch)]
            logs.append([hidden.runner, *runs])
    theirs = ask_peer(logs)
    print(f"| patch | right | ExecCritic | {PEER} |\n| --- | --- | --- | --- |")
    for probe, *verdicts in zip(probes, ours, theirs, strict=True):
        cells = ["right" if verdict == probe.resolved else "**wrong**" for verdict in verdicts]
        print(f"| {probe.name} | {'resolved' if probe.resolved else 'not resolved'} | {' | '.join(cells)} |")
    value, peer = (sum(v != p.resolved for v, p in zip(side, probes, strict=True)) for side in (ours, theirs))
    print(json.dumps({"value": value, "peer": peer, "probes": len(probes)}))


if __name__ == "__main__":
    main()
