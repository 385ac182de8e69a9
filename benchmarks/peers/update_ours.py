"""Our side of the `update` benchmark: the learner's own trainer, on DeepSpeed."""

import json
import os
import resource
import statistics
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import deepspeed
from safetensors.torch import save_file

from execcritic.logs.sequences import Turn, merge
from execcritic.settings.training import TrainSettings
from execcritic_learner.jobs.folder import Weights
from execcritic_learner.training.trainer import Trainer

work = json.load(sys.stdin)
mean, sequences = statistics.fmean(rollout["reward"] for rollout in work["group"]), []
for rollout in work["group"]:
    turns, ids = [], []
    for observation, reply in rollout["turns"]:
        # TRL weights tokens only under vLLM. So unlikely a sample is always at the cap, which is 1 here.
        turns.append(Turn(ids + observation, reply, [-70.0] * len(reply)))
        ids = ids + observation + reply
    rows = merge(turns) if work["merged"] else [row for turn in turns for row in merge([turn])]
    sequences += [replace(row, advantage=rollout["reward"] - mean) for row in rows]

os.environ |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1"}
os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
meeting = Path(work["folder"], uuid.uuid4().hex).as_uri()
deepspeed.init_distributed(verbose=False, auto_mpi_discovery=False, init_method=meeting, rank=0, world_size=1)
settings = TrainSettings(
    precision=work["precision"], importance_cap=1, gradient_clip=1e9, share_prompts=work["merged"]
)
trainer = Trainer(Weights.of(work["adapter"]), settings)
# One sequence per turn is slow and shares nothing, so a part is timed and scaled by its tokens.
timed = sequences if work["merged"] else sequences[:: len(work["group"]) + 1]
started = time.monotonic()
tokens = trainer.step(timed, policy_gradient=True)["tokens"]
seconds = (time.monotonic() - started) * sum(len(row.ids) for row in sequences) / tokens
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
(state,) = trainer._engine.optimizer.optimizer.state.values()
save_file({"gradient": state["exp_avg"] / (1 - settings.betas[0])}, work["gradient"])
print(json.dumps({"seconds": seconds, "peak_mib": peak}))
