"""One rank of a training job: `python -m execcritic_learner.jobs.worker FOLDER`.

Rank 0 makes the batches and keeps the folder. The others train on what it sends them.
"""

import contextlib
import logging
import math
import os
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import deepspeed
import torch.distributed as dist

from execcritic.errors import InputError, OperationalError, as_operational, require_space
from execcritic.files import write_whole
from execcritic.protocol.names import roles_of
from execcritic.protocol.rewards import RewardSettings
from execcritic.service import tracing
from execcritic.settings import JobSettings, load_settings
from execcritic.settings.training import TrainSettings
from execcritic.v1.services_pb2 import JobEnded, TrainingJob
from execcritic_learner.data import chats, recorded
from execcritic_learner.data.batches import Batch, NoSignalError, recorded_batches
from execcritic_learner.data.live import Live
from execcritic_learner.jobs.charts import Charts
from execcritic_learner.jobs.folder import JobFolder, Weights
from execcritic_learner.jobs.launch import ENDED_FILE, JOB_FILE, RENDEZVOUS_FILE
from execcritic_learner.training.trainer import Trainer

# These decide what the saved state means, or which data a step number stands for.
_FIXED = ("seed", "lora_rank", "zero_stage", "ranks", "groups", "examples", "precision")


def main() -> None:
    folder = JobFolder(Path(sys.argv[1]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job = TrainingJob.FromString((folder.path / JOB_FILE).read_bytes())
        settings = JobSettings.model_validate_json(job.train)
        # The other ranks wait for as long as rollouts take.
        deepspeed.init_distributed(
            timeout=timedelta(days=7),
            verbose=False,
            auto_mpi_discovery=False,
            init_method=(folder.path / RENDEZVOUS_FILE).as_uri(),
            rank=int(os.environ["RANK"]),
            world_size=settings.ranks,
        )
        if dist.get_rank():
            _follow(Trainer(Weights.of(job.model), settings))
            return
        _lead(job, settings, folder)
        ended = JobEnded()
    except NoSignalError as error:
        ended = JobEnded(status=1, detail=str(error))
    except InputError as error:
        ended = JobEnded(status=2, detail=str(error))
    except KeyboardInterrupt:
        ended = JobEnded(status=3, detail="the job was stopped")
    except Exception as error:
        logging.exception("the job failed")
        ended = JobEnded(status=3, detail=f"{as_operational(error)}")
    write_whole(folder.path / ENDED_FILE, ended.SerializeToString())
    sys.exit(ended.status)


def _follow(trainer: Trainer) -> None:
    while True:
        order: list[Any] = [None, None]
        dist.broadcast_object_list(order)
        if not order[0]:
            return
        getattr(trainer, order[0])(*order[1])


def _everyone(trainer: Trainer, method: str, *arguments: object) -> Any:
    dist.broadcast_object_list([method, arguments])
    return getattr(trainer, method)(*arguments) if method else None


def _lead(job: TrainingJob, settings: JobSettings, folder: JobFolder) -> None:
    deadline = time.monotonic() + (settings.budget.seconds or math.inf)
    grpo, start = job.method == TrainingJob.METHOD_GRPO, Weights.of(job.model)
    identity = {
        "method": "grpo" if grpo else "sft",
        "role": job.role,
        "model": start.base,
        "sources": [*job.sources],
    }
    name = folder.open(f"policy-{uuid.uuid4().hex[:8]}", identity | settings.model_dump(include=set(_FIXED)))
    trainer, step = Trainer(start, settings), folder.last_step
    if step:
        _everyone(trainer, "restore", folder.checkpoint(step))

    with contextlib.ExitStack() as stack:
        charts, live = stack.enter_context(contextlib.closing(Charts(folder))), None
        if grpo and not job.sources:
            tracing.configure("learner")
            live = stack.enter_context(contextlib.closing(Live(job, name, folder, load_settings())))
            if start.adapter and not (step or settings.lora_rank):
                _everyone(trainer, "save", folder.checkpoint(0), folder.weights(0))
                start = Weights.of(str(folder.weights(0)))
            live.publish(
                step, Weights.of(str(folder.weights(step))) if step else start, step != settings.steps
            )

        def checkpoint() -> None:
            require_space(folder.path)
            _everyone(trainer, "save", folder.checkpoint(step), folder.weights(step))
            folder.commit(step, {"asked": live.asked if live else 0}, settings.keep_checkpoints)

        batches = live.batches() if live else islice(_recorded(job, settings, trainer), step, None)
        for batch in islice(batches, None if settings.steps is None else max(settings.steps - step, 0)):
            if time.monotonic() > deadline:
                if step > folder.last_step:
                    checkpoint()
                raise OperationalError(
                    f"budget.seconds ran out after step {step}. Run the same command to go on."
                )
            step += 1
            _everyone(trainer, "set_rate", rate := settings.rate_at(step))
            metrics = _everyone(trainer, "step", batch.sequences, grpo)
            row = {"step": step, "learning_rate": rate, **batch.facts(), **metrics}
            _require_agreement(row.get("mismatch", 0), settings)
            folder.record(row)
            charts.add(row)
            if live or step % settings.checkpoint_steps == 0:
                checkpoint()
            if live:
                live.publish(step, Weights.of(str(folder.weights(step))), step != settings.steps)
        if step > folder.last_step:
            checkpoint()
    _everyone(trainer, "")


def _recorded(job: TrainingJob, settings: TrainSettings, trainer: Trainer) -> Iterator[Batch]:
    sources = [Path(source) for source in job.sources]
    roles = roles_of(job.role)
    if job.method == TrainingJob.METHOD_SFT:
        return chats.chat_batches(
            chats.read_chats(sources, roles, settings.only_successes), trainer.tokenizer, settings
        )
    rewards = RewardSettings.model_validate_json(job.rewards)
    return recorded_batches(recorded.recorded_groups(sources, roles, settings, rewards), settings)


def _require_agreement(mismatch: float, settings: TrainSettings) -> None:
    if mismatch > settings.mismatch_limit:
        raise OperationalError(
            f"with the same weights, the sampler's and the trainer's logprobs differ by {mismatch:.3f}. "
            "Serve the model with `execcritic serve model`, or give vLLM --logprobs-mode processed_logprobs "
            "and --generation-config vllm. The step was not kept."
        )


if __name__ == "__main__":
    main()
