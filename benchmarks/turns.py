"""Agent turns a second with an instant model, beside mini-swe-agent. `value` is ours over theirs."""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import uv
from rigs.load import Player, Rig, open_rig

from execcritic.settings import load_settings
from execcritic_harness.sandbox.bubblewrap.program import find_bubblewrap
from support import ISSUE, bash

PEER = "mini-swe-agent==2.4.6"


def peer(rig: Rig, episodes: int, player: Player, workers: int, bwrap: Path) -> float:
    script = Path(__file__).parent / "peers/mini_swe_agent.py"
    job = {"url": rig.server.url, "project": str(rig.project), "issue": ISSUE, "bwrap": str(bwrap)}
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
    rig.server.script = player
    subprocess.run(
        [uv.find_uv_bin(), "run", "-q", "--no-project", "--isolated", "--with", PEER, script],
        input=json.dumps(job | {"episodes": episodes, "workers": workers}).encode(),
        env=os.environ | env | {"MSWEA_GLOBAL_CONFIG_DIR": str(rig.folder / "peer")},
        check=True,
    )
    assert player.asked == episodes * player.turns
    return time.monotonic() - player.first_at


def printed(player: Player, wrapping: str) -> set[tuple[str, ...]]:
    return {tuple(re.sub(wrapping, "", text).strip() for text in texts) for texts in player.seen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("episodes", 64), ("turns", 50), ("rounds", 2), ("peer-workers", 8)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given, costs, theirs = parser.parse_args(), [], []
    turns, bwrap = given.episodes * given.turns, asyncio.run(find_bubblewrap(load_settings()))
    with tempfile.TemporaryDirectory() as scratch, open_rig(Path(scratch), given.episodes) as rig:
        for _ in range(given.rounds):
            one, other = (
                Player(given.turns),
                Player(given.turns, last=bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")),
            )
            costs.append(rig.play(given.episodes, one))
            theirs.append(turns / peer(rig, given.episodes, other, given.peer_workers, bwrap))
            shown = printed(one, r"\[exit code 0\]"), printed(other, r"<returncode>0</returncode>|</?output>")
            assert shown[0] == shown[1], shown
    ours, last = [turns / cost.playing_seconds for cost in costs], costs[-1]
    result = {
        "value": round(statistics.mean(ours) / statistics.mean(theirs), 2),
        "turns_a_second": [round(rate, 1) for rate in ours],
        "peer": [round(rate, 1) for rate in theirs],
        "cpu_ms_a_turn": {name: round(1000 * seconds / turns, 2) for name, seconds in last.cpu.items()},
        "kafka_bytes_a_turn": last.kafka_bytes // turns,
        "log_bytes_a_turn": last.log_bytes // turns,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
