"""SFT and then live GRPO, for each role. `value` is the lower of the two roles' 95% lower bounds on what
GRPO adds to the mean reward on held-out tasks."""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from families.rates import PROMPTS, RULES, TEACHER_RIGHT, bugs
from rigs.precision import FASTEST

from execcritic.logs import find_logs
from execcritic.settings import Endpoint
from execcritic.stack.processes import free_addresses, listening
from execcritic_learner.jobs.folder import Weights
from execcritic_learner.serving.loader import Loader
from support import read_rows, wait_until, write_rows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = (sys.executable, "-m", "execcritic_cli")
SEED = 3
PRECISION = {"precision": FASTEST}

SFT = {"examples": 2, "learning_rate": 1.5e-3, "warmup_steps": 4, "decay": True, "checkpoint_steps": 1000}
SFT_STEPS = {"test": 40, "repair": 24}
GRPO = {"groups": 4, "group_size": 6, "learning_rate": 1e-4, "warmup_steps": 2, "staleness": 0, "attempts": 2}
GRPO_STEPS = {"test": 6, "repair": 4}
TRAINING_TASKS = 12
HELD_OUT_TASKS = 20
SAMPLES = 3
T_975_OF_19 = 2.093


class Study:
    def __init__(self, role: str, folder: Path, split: str, url: str) -> None:
        self.role, self.folder, self.url = role, folder, url
        folder.mkdir(parents=True, exist_ok=True)
        taught, coin = bugs("train", 2000, SEED), random.Random(SEED)
        self.sft_examples = write_rows(
            folder / "sft.jsonl", *(b.lesson(role, coin.random() < TEACHER_RIGHT) for b in taught)
        )
        splits = {
            "train": bugs("train", TRAINING_TASKS, SEED + 1),
            split: bugs(split, HELD_OUT_TASKS, SEED + 1),
        }
        self.tasks, self.held_out = (
            write_rows(folder / f"{name}.jsonl", *(bug.task(folder / "repos") for bug in listed))
            for name, listed in splits.items()
        )
        candidates = (row for listed in splits.values() for bug in listed for row in bug.candidates())
        self.role_flags = ["--role", role, "--model-url", url]
        if role == "test":
            self.role_flags += ["--candidates", write_rows(folder / "candidates.jsonl", *candidates)]

    def command(self, *arguments: object, **train: object) -> None:
        settings = {
            "rules": json.dumps(RULES),
            "train": json.dumps(train | PRECISION),
            "actions": "text",
            "workers": "32",
        }
        settings |= {
            "temperature": "1",
            "home": str(self.folder.parent / "home"),
            f"{self.role}_prompt": PROMPTS[self.role],
        }
        env = os.environ | {f"EXECCRITIC_{name.upper()}": value for name, value in settings.items()}
        done = subprocess.run([*COMMAND, *map(str, arguments)], env=env, stdout=sys.stderr, check=False)
        # GRPO stops with 1 when every group's rewards are equal, as they are once the policy is always right.
        if (arguments[:2], done.returncode) != (("train", "grpo"), 1):
            done.check_returncode()

    def sft(self, out: str, start: object, steps: int) -> Path:
        flags = ["--from", self.sft_examples, "--model", start, "--out", self.folder / out]
        self.command("train", "sft", *flags, steps=steps, seed=SEED, **SFT)
        return self.folder / out

    def grpo(self, start: Path) -> Path:
        flags = [*self.role_flags, "--model", start, "--out", self.folder / "grpo"]
        self.command("train", "grpo", self.tasks, *flags, seed=SEED, steps=GRPO_STEPS[self.role], **GRPO)
        return self.folder / "grpo"

    def rewards(self, name: str, model: object, samples: int = SAMPLES) -> dict[str, float]:
        """Returns the mean reward for each held-out task."""
        served = Loader(Endpoint(url=self.url)).load(Weights.of(str(model)), f"{self.role}-{name}")
        flags = [*self.role_flags, "--samples", samples, "--model", served]
        self.command("run", self.held_out, *flags, "--out", self.folder / f"held-out-{name}")
        found = defaultdict(list)
        for row in read_rows(self.folder / f"held-out-{name}/results.jsonl"):
            found[row["instance_id"]].append(row[f"{self.role}_reward"])
        return {task: statistics.fmean(rewards) for task, rewards in found.items()}


def steps_of_same_compute(sft: Path, grpo: Path) -> int:
    """Returns the SFT steps that cost as much. A token takes three forward passes to train, one to sample."""
    sampled = sum(
        len(tokens.prompt_ids) + len(tokens.sampled_ids)
        for log in find_logs(grpo)
        for name in log.episode_ids()
        for tokens in (event.turn_taken.tokens for event in log.events(name))
    )
    trained, each = ([row["tokens"] for row in read_rows(job / "metrics.jsonl")] for job in (grpo, sft))
    return round((sum(trained) + sampled / 3) / statistics.fmean(each))


def measure(study: Study, controls: bool) -> dict[str, Any]:
    started = time.monotonic()
    sft = study.sft("sft", MODEL, SFT_STEPS[study.role])
    grpo = study.grpo(sft)
    rewards = {"sft": study.rewards("sft", sft), "grpo": study.rewards("grpo", grpo)}
    print(study.role, rewards, file=sys.stderr, flush=True)
    if controls:
        longer = study.sft("longer", sft, steps_of_same_compute(sft, grpo))
        rewards |= {
            "longer_sft": study.rewards("longer", longer),
            "base": study.rewards("base", MODEL, samples=1),
        }
    gains = [rewards["grpo"][task] - before for task, before in rewards["sft"].items()]
    bound = statistics.fmean(gains) - T_975_OF_19 * statistics.stdev(gains) / len(gains) ** 0.5
    means = {name: round(statistics.fmean(by_task.values()), 3) for name, by_task in rewards.items()}
    return {**means, "lower_bound": round(bound, 3), "minutes": round((time.monotonic() - started) / 60, 1)}


@contextlib.contextmanager
def model_server() -> Iterator[str]:
    (address,) = free_addresses(1)
    env = os.environ | {"EXECCRITIC_SEED": str(SEED), "EXECCRITIC_TRAIN": json.dumps(PRECISION)}
    with subprocess.Popen([*COMMAND, "serve", "model", MODEL, "--listen", address], env=env) as server:
        try:
            wait_until(lambda: server.poll() is not None or listening(address), seconds=1800)
            yield f"http://{address}/v1"
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--role", choices=["repair", "test"], action="append")
    parser.add_argument(
        "--tune", action="store_true", help="Use other tasks than the held-out, and no controls."
    )
    parser.add_argument("--out", type=Path, help="Keep the checkpoints and logs here.")
    given = parser.parse_args()
    found = {}
    with tempfile.TemporaryDirectory() as scratch, model_server() as url:
        for role in given.role or ["repair", "test"]:
            study = Study(
                role, (given.out or Path(scratch)).resolve() / role, "tune" if given.tune else "held-out", url
            )
            found[role] = measure(study, controls=not given.tune)
            print(role, found[role], flush=True)
    print(json.dumps({"value": min(figures["lower_bound"] for figures in found.values()), **found}))


if __name__ == "__main__":
    main()
