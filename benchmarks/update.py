"""One GRPO update on a group of 8 rollouts of 10 turns, by our trainer and by TRL's. `value` is the ratio of
our trained tokens a second to those of TRL's fastest setting."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import uv
from rigs.precision import FASTEST
from safetensors.torch import load_file

PEER = (
    "trl==1.20.0",
    "datasets==5.2.0",
    "pandas==3.1.2",
    "dill==0.4.1",
    "multiprocess==0.70.19",
    "xxhash==4.1.0",
)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROLLOUTS, TURNS = 8, 10
REPLY_TOKENS, OBSERVATION_TOKENS = (10, 30), (10, 50)
LIMITS = {"bf16": 0.1, "fp32": 1e-3}
"""For the norm of the difference between two sides' gradients, as a share of the gradient's."""


def group(prompt_tokens: int) -> list[dict[str, Any]]:
    """Makes rollouts of seeded ids: a pass costs the same whatever the text."""
    dice = random.Random(0)

    def ids(least: int, most: int) -> list[int]:
        return [dice.randrange(100, 20_000) for _ in range(dice.randint(least, most))]

    prompt = ids(prompt_tokens, prompt_tokens)
    return [
        {
            "reward": float(rollout % 2),
            "turns": [[ids(*OBSERVATION_TOKENS) if n else prompt, ids(*REPLY_TOKENS)] for n in range(TURNS)],
        }
        for rollout in range(ROLLOUTS)
    ]


def make_adapter(folder: Path) -> str:
    """Makes the adapter that both sides start from. Neither matrix is zero, so that both get a gradient."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(MODEL), config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=1e-3)
    model.save_pretrained(folder)
    return str(folder)


def run_side(folder: Path, work: dict[str, Any], side: str, **setting: object) -> dict[str, Any]:
    """Runs one side in a process of its own, for its peak memory."""
    env = os.environ | {
        "DS_ACCELERATOR": "cpu",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    env |= {"PYTHONPATH": str(folder / "peer")} if side == "trl" else {}
    gradient = folder / "gradient.safetensors"
    request = json.dumps(
        {**work, **setting, "model": MODEL, "folder": str(folder), "gradient": str(gradient)}
    )
    command = [sys.executable, Path(__file__).parent / f"peers/update_{side}.py"]
    done = subprocess.run(command, input=request, env=env, stdout=subprocess.PIPE, text=True, check=True)
    figures = json.loads(done.stdout.splitlines()[-1])
    print(side, setting, figures, flush=True)
    return {**figures, "gradient": load_file(gradient)["gradient"].clone()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=LIMITS, default=FASTEST)
    parser.add_argument("--prompt-tokens", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--batch", type=int, action="append", help="TRL's micro-batch sizes to try.")
    given = parser.parse_args()
    work = {"group": group(given.prompt_tokens), "precision": given.precision}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        work["adapter"] = make_adapter(folder / "adapter")
        install = [
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--python",
            sys.executable,
            "--target",
            folder / "peer",
        ]
        subprocess.run([uv.find_uv_bin(), *install, *PEER], check=True)
        ours, theirs = [], {size: [] for size in given.batch or (1, 2)}
        for _ in range(given.rounds):
            ours.append(run_side(folder, work, "ours", merged=True))
            for size, runs in theirs.items():
                runs.append(run_side(folder, work, "trl", batch=size))
        per_turn = run_side(folder, work, "ours", merged=False)

    def seconds(runs: list[dict[str, Any]]) -> float:
        return float(statistics.median(run["seconds"] for run in runs))

    peer, gradient = min(theirs.values(), key=seconds), ours[0]["gradient"]
    gap = float((peer[0]["gradient"] - gradient).norm() / gradient.norm())
    if gap > LIMITS[given.precision]:
        sys.exit(f"the two sides' gradients differ by {gap:.2%}")
    trained = sum(len(reply) for rollout in work["group"] for _, reply in rollout["turns"])
    figures = {
        "value": seconds(peer) / seconds(ours),
        "trained_tokens_per_second": trained / seconds(ours),
        "trl_trained_tokens_per_second": trained / seconds(peer),
        "peak_mib": max(run["peak_mib"] for run in ours),
        "trl_peak_mib": min(run["peak_mib"] for run in peer),
        "ratio_to_one_sequence_per_turn": per_turn["seconds"] / seconds(ours),
        "gradient_gap": gap,
    }
    print(json.dumps({name: float(f"{figure:.4g}") for name, figure in figures.items()}))


if __name__ == "__main__":
    main()
