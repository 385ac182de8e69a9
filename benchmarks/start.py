"""The start of the embedded stack, beside that of its broker alone. `value` is the first over the second.

Both begin with an empty folder and cached downloads. The broker has started when it answers a login.
`demo_seconds` is the time from a command to its first finished episode, with no stack up.
"""

import argparse
import asyncio
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pydantic import SecretStr

from execcritic.bus import connection
from execcritic.bus.topics import USERS
from execcritic.settings import KafkaSettings, load_settings
from execcritic.stack import broker, processes
from execcritic.stack.local import SERVICES, Stack
from support import Cli, wait_until

LOG = Path(__file__).parents[1] / "tests/logs/kept/sealed"


def broker_alone(folder: Path) -> float:
    passwords = {user: secrets.token_hex(24) for user in (broker.ADMIN, *USERS)}
    (client, controller), started = processes.free_addresses(2), time.monotonic()
    properties = broker.single_node(client, controller, passwords[broker.ADMIN])
    child = asyncio.run(broker.start(folder, properties, passwords, load_settings(), die_with_parent=True))
    wait_until(lambda: processes.listening(client))
    login = KafkaSettings(bootstrap=client, user=broker.ADMIN, password=SecretStr(passwords[broker.ADMIN]))
    connection.await_topics(login, ())
    seconds = time.monotonic() - started
    processes.stop([child], gently=False)
    return seconds


def whole_stack(folder: Path) -> float:
    stack, started = Stack(load_settings(flags={"home": folder}), "up"), time.monotonic()
    asyncio.run(stack.start(SERVICES, die_with_parent=True))
    seconds = time.monotonic() - started
    stack.stop(keep=False)
    return seconds


def demo(folder: Path) -> float:
    started = time.monotonic()
    Cli(folder)("demo", "--out", folder / "log")
    return round(time.monotonic() - started, 2)


def light(folder: Path, *arguments: object) -> float:
    started = time.monotonic()
    Cli(folder)(*arguments)
    seconds, argv = time.monotonic() - started, [sys.executable, "-X", "importtime", "-m", "execcritic_cli"]
    said = subprocess.run([*argv, *map(str, arguments)], capture_output=True, text=True, check=True).stderr
    assert not {line.rpartition("|")[2].strip() for line in said.splitlines()} & {"kafka", "torch"}
    return round(seconds, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    alone, whole = [], []
    os.environ["EXECCRITIC_CONFIG"] = os.devnull
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(parser.parse_args().rounds):
            alone.append(broker_alone(Path(tempfile.mkdtemp(dir=scratch))))
            whole.append(whole_stack(Path(tempfile.mkdtemp(dir=scratch))))
        result = {
            "value": round(statistics.median(whole) / statistics.median(alone), 2),
            "stack_seconds": [round(seconds, 2) for seconds in whole],
            "broker_seconds": [round(seconds, 2) for seconds in alone],
            "demo_seconds": demo(Path(tempfile.mkdtemp(dir=scratch))),
            "help_seconds": light(Path(scratch), "--help"),
            "show_seconds": light(Path(scratch), "show", LOG),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
