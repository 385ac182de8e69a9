"""One rank of a training job: `python -m execcritic_learner.jobs.worker LAUNCH`, which torchrun starts.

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
from tensorboardX import SummaryWriter

from execcritic.errors import InputError, OperationalError, as_operational, require_space
from execcritic.logs.rewards import reward_function
from execcritic.protocol.names import roles_of
from execcritic.protocol.rewards import RewardSettings
from execcritic.service import tracing
from execcritic.settings import JobSettings, load_settings
from execcritic.settings.training import TrainSettings
from execcritic.v1.services_pb2 import JobEnded, TrainingJob
from execcritic_learner.data import chats, recorded
from execcritic_learner.data.batches import Batch, NoSignalError, recorded_batches
from execcritic_learner.data.live import Live
from execcritic_learner.jobs.folder import JobFolder, Weights
from execcritic_learner.jobs.launch import STOPPED, LaunchSpec
from execcritic_learner.training.trainer import Trainer

# These decide what the saved state means, or which data a step number stands for.
_FIXED = ("seed", "lora_rank", "zero_stage", "ranks", "groups", "examples", "precision")


def main() -> None:
    launch, rank = LaunchSpec.model_validate_json(sys.argv[1]), int(os.environ["RANK"])
    folder, ended = JobFolder(launch.folder), JobEnded()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job = TrainingJob.FromString(folder.request.read_bytes())
        settings = JobSettings.model_validate_json(job.train)
        # The other ranks wait for as long as rollouts take.
        deepspeed.init_distributed(
            timeout=timedelta(days=7),
            verbose=False,
            auto_mpi_discovery=False,
            init_method=(launch.scratch / "ranks").as_uri(),
            rank=rank,
            world_size=launch.ranks,
        )
        if rank:
            _follow(Trainer(Weights.of(job.model), settings))
        else:
            _lead(job, settings, folder)
    except NoSignalError as error:
        ended = JobEnded(status=1, detail=str(error))
    except InputError as error:
        ended = JobEnded(status=2, detail=str(error))
    except KeyboardInterrupt:
        ended = STOPPED
    except Exception as error:
        logging.exception("the job failed")
        ended = JobEnded(status=3, detail=f"{as_operational(error)}")
    _finish_undisturbed()
    launch.report(rank, ended)
    sys.exit(ended.status)


def _finish_undisturbed() -> None:
    """Ignores the SIGTERM that torchrun sends when another rank exits first."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _follow(trainer: Trainer) -> None:
    """Makes the calls that rank 0 broadcasts, until one names no method."""
    while True:
        call: list[Any] = [None, None]
        dist.broadcast_object_list(call)
        method, arguments = call
        if not method:
            return
        getattr(trainer, method)(*arguments)


def _on_all_ranks(trainer: Trainer, method: str, *arguments: object) -> Any:
    """Calls a method of every rank's trainer, and returns rank 0's result."""
    dist.broadcast_object_list([method, arguments])
    return getattr(trainer, method)(*arguments) if method else None


def _lead(job: TrainingJob, settings: JobSettings, folder: JobFolder) -> None:
    """Runs the training loop, on rank 0."""
    deadline = time.monotonic() + (settings.budget.seconds or math.inf)
    grpo, start = job.method == TrainingJob.METHOD_GRPO, Weights.of(job.model)
    identity = {
        "method": "grpo" if grpo else "sft",
        "role": job.role,
        "model": start.base,
        "sources": [*job.sources],
    }
    if grpo:
        # A plug-in that cannot be loaded must not be found out only after a group has been played.
        reward_function(RewardSettings.model_validate_json(job.rewards))
    name = folder.open(f"policy-{uuid.uuid4().hex[:8]}", identity | settings.model_dump(include=set(_FIXED)))
    trainer, step = Trainer(start, settings), folder.last_step
    if step:
        _on_all_ranks(trainer, "restore", folder.checkpoint(step))

    with contextlib.ExitStack() as stack:
        board = stack.enter_context(SummaryWriter(str(folder.path / "tensorboard"), purge_step=step + 1))
        live = None
        if grpo and not job.sources:
            tracing.configure("learner")
            live = stack.enter_context(contextlib.closing(Live(job, name, folder, load_settings())))
            # Closing `live` cancels its open episodes.
            stack.callback(_finish_undisturbed)
            if start.adapter and not (step or settings.lora_rank):
                _on_all_ranks(trainer, "save", folder.checkpoint(0), folder.weights(0))
                start = Weights.of(str(folder.weights(0)))
            live.publish(
                step, Weights.of(str(folder.weights(step))) if step else start, step != settings.steps
            )

        def checkpoint() -> None:
            require_space(folder.path)
            _on_all_ranks(trainer, "save", folder.checkpoint(step), folder.weights(step))
            folder.commit(step, {"asked": live.asked if live else 0}, settings.keep_checkpoints)

        batches = live.batches() if live else islice(_recorded_batches(job, settings, trainer), step, None)
        for batch in islice(batches, None if settings.steps is None else max(settings.steps - step, 0)):
            if time.monotonic() > deadline:
                if step > folder.last_step:
                    checkpoint()
                raise OperationalError(
                    f"budget.seconds ran out after step {step}. Run the same command to go on."
                )
            step += 1
            _on_all_ranks(trainer, "set_rate", rate := settings.rate_at(step))
            metrics = _on_all_ranks(trainer, "step", batch.sequences, grpo)
            row = {"step": step, "learning_rate": rate, **batch.facts(), **metrics}
            _require_agreement(row.get("mismatch", 0), settings)
            folder.record(row)
            _add_scalars(board, row)
            if live or step % settings.checkpoint_steps == 0:
                checkpoint()
            if live:
                live.publish(step, Weights.of(str(folder.weights(step))), step != settings.steps)
        if step > folder.last_step:
            checkpoint()
    _on_all_ranks(trainer, "")


def _recorded_batches(job: TrainingJob, settings: TrainSettings, trainer: Trainer) -> Iterator[Batch]:
    sources = [Path(source) for source in job.sources]
    roles = roles_of(job.role)
    if job.method == TrainingJob.METHOD_SFT:
        return chats.chat_batches(
            chats.read_chats(sources, roles, settings.only_successes), trainer.tokenizer, settings
        )
    rewards = RewardSettings.model_validate_json(job.rewards)
    return recorded_batches(recorded.recorded_groups(sources, roles, settings, rewards), settings)


def _add_scalars(board: SummaryWriter, row: dict[str, Any]) -> None:
    for name, value in row.items():
        if isinstance(value, int | float) and name != "step":
            board.add_scalar(name, value, row["step"])
    board.flush()


def _require_agreement(mismatch: float, settings: TrainSettings) -> None:
    if mismatch > settings.mismatch_limit:
        raise OperationalError(
            f"with the same weights, the sampler's and the trainer's logprobs differ by {mismatch:.3f}. "
            "Serve the model with `execcritic serve model`, or give vLLM --logprobs-mode processed_logprobs "
            "and --generation-config vllm. The step was not kept."
        )


if __name__ == "__main__":
    main()
