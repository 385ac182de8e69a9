"""The DeepSpeed engine. Every rank calls each method with the same arguments."""

import time
from collections import defaultdict
from collections.abc import Iterator
from collections.abc import Sequence as Listed
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor
from transformers.integrations.deepspeed import HfDeepSpeedConfig

from execcritic.errors import InputError
from execcritic.logs.sequences import Sequence
from execcritic.settings.training import TrainSettings
from execcritic_learner.jobs.folder import Weights
from execcritic_learner.training import losses, models
from execcritic_learner.training.allocator import keep_freed_memory
from execcritic_learner.training.linear_attention import replace_fallbacks
from execcritic_learner.training.logprobs import fusable_head, token_logprobs
from execcritic_learner.training.prefix_groups import Duplicates, PrefixGroup, group_by_prefix, shard
from execcritic_learner.training.shared_prefix import SharedPrefix, has_plain_cache

_SUMS = ("loss", "entropy", "importance_ratio", "truncated_fraction", "clip_fraction", "mismatch")
# Under ZeRO, each rank must make as many passes as the others. This one carries no loss.
_PADDING = Sequence([0, 0], [1], [0.0])

# On a CPU, DeepSpeed would compile this for a minute, to speed up reductions that gloo does as well.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class Trainer:
    def __init__(self, weights: Weights, settings: TrainSettings) -> None:
        self._settings = settings
        self._rank, self._ranks = dist.get_rank(), dist.get_world_size()
        config = _engine_config(settings)
        # While this lives, transformers shards a model as it loads it, so none has to fit on one GPU.
        self._sharding = HfDeepSpeedConfig(config)  # type: ignore[no-untyped-call]
        torch.manual_seed(settings.seed)
        self.tokenizer = models.load_tokenizer(weights)
        self._model = models.load_for_training(weights, settings.lora_rank, settings.precision).train()
        if settings.recompute:
            self._model.activation_checkpointing_enable(
                offload=settings.offload and torch.cuda.is_available()
            )
        if not torch.cuda.is_available():
            replace_fallbacks(self._model)
            keep_freed_memory()
        # Each rank must gather the same weights in the same order, whichever experts its tokens choose.
        blocks = {
            type(module) for module in self._model.modules() if "experts" in dict(module.named_children())
        }
        if blocks:
            deepspeed.utils.set_z3_leaf_modules(self._model, [*blocks])
        # ZeRO 3 needs the same order of passes on each rank, and recomputing keeps no keys and values.
        possible = settings.zero_stage < 3 and not settings.recompute and has_plain_cache(self._model)
        self._share_prefixes = settings.share_prompts and possible
        self._passes_left = 0
        self._vocabulary = self._model.get_input_embeddings().num_embeddings
        self._trainable = {name: p for name, p in self._model.named_parameters() if p.requires_grad}
        optimizer = torch.optim.AdamW(
            self._trainable.values(),
            settings.learning_rate,
            settings.betas,
            weight_decay=settings.weight_decay,
            fused=settings.offload or None,
        )
        self._engine: Any = deepspeed.initialize(model=self._model, optimizer=optimizer, config=config)[0]
        self._head = fusable_head(self._engine, self._engine.device)

    def step(self, sequences: Listed[Sequence], policy_gradient: bool) -> dict[str, float]:
        """Trains on a batch, and returns its metrics.

        Each update's loss is the mean over its trained tokens, on all ranks together.
        """
        if any(max(sequence.ids) >= self._vocabulary for sequence in sequences):
            raise InputError(
                "the rollouts hold token ids that this model lacks. Train the model that sampled them."
            )
        started = time.monotonic()
        sums = defaultdict[str, Tensor](lambda: torch.zeros((), device=self._engine.device))
        updates = min(self._settings.updates, len(sequences)) if policy_gradient else 1
        parts = [sequences[start::updates] for start in range(updates)]
        shards = [self._own_shard(part) for part in parts]
        with torch.no_grad():
            before = {
                id(duplicates): logprobs_T
                for groups in shards[1:]
                for group in groups
                for duplicates, logprobs_T, _ in self._branches(group, self._shared_prefix(group))
            }
        for part, groups in zip(parts, shards, strict=True):
            self._passes_left, scale = sum(group.passes for group in groups), self._ranks / _tokens(part)
            for group in groups:
                prefix = self._shared_prefix(group)
                for duplicates, logprobs_T, entropy in self._branches(group, prefix):
                    loss, start_T = logprobs_T.sum() * 0, before.get(id(duplicates), logprobs_T.detach())
                    for sequence in (one for one in duplicates if one is not _PADDING):
                        own, more = -logprobs_T.sum(), dict[str, Tensor]()
                        if policy_gradient:
                            own, more = losses.policy_loss(logprobs_T, start_T, sequence, self._settings)
                        loss = loss + own * scale
                        for name, value in {"loss": own, "entropy": entropy, **more}.items():
                            sums[name] += value.detach()
                    self._backward(loss)
                if prefix:
                    self._backward(prefix.loss())
        return self._metrics(sequences, sums, policy_gradient, time.monotonic() - started)

    def logprobs(self, sequences: Listed[Sequence]) -> list[list[float]]:
        """Returns the logprobs of each sequence's trained tokens, and trains on nothing."""
        own = [*sequences[self._rank :: self._ranks]]
        own += [_PADDING] * (len(sequences[:: self._ranks]) - len(own))
        with torch.no_grad():
            found = [self._logprobs(sequence)[0].tolist() for sequence in own]
        by_rank: list[Any] = [None] * self._ranks
        dist.all_gather_object(by_rank, found)
        return [by_rank[n % self._ranks][n // self._ranks] for n in range(len(sequences))]

    def save_engine(self, checkpoint: Path) -> None:
        """Writes the optimiser's state, to resume from."""
        self._engine.save_checkpoint(
            str(checkpoint), "engine", save_latest=False, exclude_frozen_parameters=True
        )

    def save_weights(self, weights: Path) -> None:
        """Writes an adapter or whole weights, which transformers and vLLM load."""
        state = {}
        for name, parameter in self._trainable.items():
            with deepspeed.zero.GatheredParameters([parameter], enabled=self._settings.zero_stage == 3):
                if self._rank == 0:
                    state[name] = parameter.detach().to("cpu", copy=True)
        if self._rank == 0:
            if not self._settings.lora_rank:
                state = {
                    n: b
                    for n, b in self._model.state_dict().items()
                    if n in dict(self._model.named_buffers())
                } | state
            self._model.save_pretrained(weights, state_dict=state)
            self.tokenizer.save_pretrained(weights)
        dist.barrier()

    def restore(self, checkpoint: Path) -> None:
        self._engine.load_checkpoint(str(checkpoint), "engine", load_module_strict=False)
        self.set_rate(self._settings.learning_rate)

    def set_rate(self, rate: float) -> None:
        for group in self._engine.optimizer.param_groups:
            group["lr"] = rate

    def _own_shard(self, sequences: Listed[Sequence]) -> list[PrefixGroup]:
        """Returns this rank's groups, padded so that every rank makes as many passes."""
        shards = shard(group_by_prefix(sequences, self._share_prefixes), self._ranks)
        passes = [sum(group.passes for group in groups) for groups in shards]
        return shards[self._rank] + [PrefixGroup(0, [[_PADDING]])] * (max(passes) - passes[self._rank])

    def _shared_prefix(self, group: PrefixGroup) -> SharedPrefix | None:
        ids = group.branches[0][0].ids[: group.prefix_length]
        return SharedPrefix(self._engine, ids, self._engine.device) if ids else None

    def _branches(
        self, group: PrefixGroup, prefix: SharedPrefix | None
    ) -> Iterator[tuple[Duplicates, Tensor, Tensor]]:
        """Yields each branch with its logprobs and its sum of entropies."""
        for duplicates in group.branches:
            yield duplicates, *self._logprobs(duplicates[0], prefix.cache() if prefix else None)

    def _logprobs(self, sequence: Sequence, cache: Any = None) -> tuple[Tensor, Tensor]:
        return token_logprobs(self._engine, sequence, self._engine.device, cache, self._head)

    def _backward(self, loss: Tensor) -> None:
        """Accumulates a pass's gradients, and on the update's last pass moves the weights."""
        self._passes_left -= 1
        self._engine.set_gradient_accumulation_boundary(not self._passes_left)
        self._engine.backward(loss)
        self._engine.step()

    def _metrics(
        self, sequences: Listed[Sequence], sums: dict[str, Tensor], policy_gradient: bool, seconds: float
    ) -> dict[str, float]:
        names = _SUMS if policy_gradient else _SUMS[:2]
        totals = torch.stack([sums[name] for name in names])
        dist.all_reduce(totals)
        tokens = _tokens(sequences)
        metrics = {name: total / tokens for name, total in zip(names, totals.tolist(), strict=True)}
        if fresh := _tokens([sequence for sequence in sequences if sequence.on_policy]):
            metrics["mismatch"] *= tokens / fresh
        else:
            metrics.pop("mismatch", None)
        return {
            **metrics,
            "gradient_norm": float(self._engine.get_global_grad_norm() or 0),
            "trained_tokens": tokens,
            "tokens": (read := sum(len(sequence.ids) for sequence in sequences)),
            "tokens_per_second": read / seconds,
        }


def _engine_config(settings: TrainSettings) -> dict[str, Any]:
    bf16 = models.in_bf16(settings.precision)
    # At stage 1, DeepSpeed makes fp32 sums with another optimiser, whose checkpoints differ.
    zero: dict[str, Any] = {"stage": max(settings.zero_stage, 1 + bf16), "reduce_bucket_size": 1 << 24}
    if settings.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.gradient_clip,
        "steps_per_print": 2**62,
        "bf16": {"enabled": bf16},
        "zero_optimization": zero,
        # torch's fused AdamW needs no compiler.
        "zero_force_ds_cpu_optimizer": False,
    }
    # An update sums a gradient for each rollout, and bf16 would round the later ones away.
    return config | {"data_types": {"grad_accum_dtype": "fp32"}, "communication_data_type": "fp32"}


def _tokens(sequences: Listed[Sequence]) -> int:
    return sum(len(sequence.trained) for sequence in sequences)
