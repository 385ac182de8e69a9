"""Many episodes at once against a slow model. `value` is the command's time over the model's own."""

import argparse
import contextlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
from rigs.load import Player, open_rig


def memory(process: psutil.Process) -> int:
    """A shared page counts once in all."""
    with contextlib.suppress(psutil.Error):
        return int(process.memory_full_info().pss)
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("episodes", 1000), ("turns", 10), ("seconds", 20)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given, peak = parser.parse_args(), dict[str, int]()
    player = Player(given.turns, given.seconds)
    with tempfile.TemporaryDirectory() as scratch, open_rig(Path(scratch), given.episodes) as rig:
        names = {child.pid: name for name, child in rig.stack.children.items()}
        playing = ThreadPoolExecutor(1).submit(rig.play, given.episodes, player)
        while not wait([playing], timeout=given.seconds / 4).done:
            now = {
                names.get(top.pid, "command"): sum(map(memory, [top, *top.children(recursive=True)]))
                for top in psutil.Process().children()
            }
            peak = max(peak, now, key=lambda sizes: sum(sizes.values()))
        cost = playing.result()
    result = {
        "value": round(cost.seconds / (given.turns * given.seconds), 3),
        "seconds": round(cost.seconds, 1),
        "most_calls_at_once": player.most_waiting,
        "peak_mib": sum(peak.values()) >> 20,
        "mib": {name: size >> 20 for name, size in peak.items()},
        "cpu_ms_a_turn": {
            name: round(1000 * seconds / player.asked, 2) for name, seconds in cost.cpu.items()
        },
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
