"""The cost of ten times the files in a repository. `value` is the most that any step's time grows."""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from execcritic_harness.execution import classifier
from support import write_tree
from support.harness import Driver, open_driver
from support.probes import BASE, FILE, FIXED, PLAIN, source

ROUNDS = 7


def timed(times: list[float], step: Callable[..., Any], *arguments: Any) -> Any:
    started = time.monotonic()
    result = step(*arguments)
    times.append(time.monotonic() - started)
    return result


def one_round(driver: Driver, environment: Any, number: int, times: dict[str, list[float]]) -> None:
    checkout = driver.executor.open(environment)

    def turn(command: str) -> bytes:
        driver.run(checkout, command)
        return driver.wait(checkout.record())

    assert not timed(times["a turn that reads a file"], turn, "cat calc.py")
    assert not timed(times["a turn with `git status`"], turn, "git status")
    assert timed(times["a turn that edits a file"], turn, "sed -i s/-/+/ calc.py")
    driver.wait(checkout.workspace.close())
    fix = timed(
        times["taking in a supplied patch"], driver.patch, environment, source(f"{FIXED}# {number}\n")
    )
    job = (environment, fix, driver.patch(environment, PLAIN.patch), f"python -m pytest {FILE}", 60)
    assert classifier.passes(timed(times["a check"], driver.wait, driver.executor.execute(*job)), PLAIN.names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=3000, help="in the smaller repository")
    sizes = [parser.parse_args().files * factor for factor in (1, 10)]
    times: dict[int, dict[str, list[float]]] = {size: defaultdict(list) for size in sizes}
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_driver(Path(scratch, "home"), cache=Path(scratch, "cache")) as driver,
    ):
        environments = {}
        for size in sizes:
            filler = {f"package/part{n // 30}/module{n}.py": f"VALUE = {n}\n" * 20 for n in range(size)}
            folder = write_tree(Path(scratch, str(size)), BASE | filler)
            environments[size] = timed(times[size]["building the environment"], driver.build, folder)
        for number in range(ROUNDS):
            for size in sizes:
                one_round(driver, environments[size], number, times[size])
    print(f"| step | {sizes[0]:,} files, ms | {sizes[1]:,} files, ms | growth |\n" + "| --- " * 4 + "|")
    growths = []
    for step in times[sizes[0]]:
        small, large = (1000 * statistics.median(times[size][step]) for size in sizes)
        growths.append(large / small)
        print(f"| {step} | {small:,.0f} | {large:,.0f} | {large / small:.1f} |")
    print(json.dumps({"value": round(max(growths), 2)}))


if __name__ == "__main__":
    main()
