"""The losses, summed over one sequence's trained tokens. A suffix names a tensor's dimensions."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from execcritic.logs.sequences import Sequence
from execcritic.settings.training import TrainSettings

# Logits that are held in fp32 at a time: what fits a CPU's cache, or keeps a GPU busy.
_CHUNK = {"cpu": 1 << 18, "cuda": 1 << 26}


def token_logprobs(
    model: Any, sequence: Sequence, device: torch.device, cache: Any = None
) -> tuple[Tensor, Tensor]:
    """Returns the trained tokens' logprobs at the sampler's temperature, and the sum of the entropies there.

    A `cache` stands for the sequence's first tokens.
    """
    start = 0 if cache is None else cache.get_seq_length()
    ids_S = torch.tensor(sequence.ids[start:], device=device)
    positions_T = torch.tensor(sequence.trained, device=device) - start
    output = model(
        input_ids=ids_S[None, :-1], logits_to_keep=positions_T - 1, cache=cache, use_cache=cache is not None
    )
    chosen = ids_S[positions_T, None]
    logprobs_T, entropy = _Logprobs.apply(output.logits.squeeze(0), chosen, sequence.temperature)
    return logprobs_T, entropy


class _Logprobs(torch.autograd.Function):
    """Computes logprobs in chunks, where autograd would hold several fp32 tensors of the logits' size."""

    @staticmethod
    def forward(context: Any, logits_TV: Tensor, ids_T1: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        context.save_for_backward(logits_TV, ids_T1)
        context.temperature = temperature
        chosen, entropy = [], logits_TV.new_zeros((), dtype=torch.float32)
        for logits_CV, ids_C1 in _chunks(logits_TV, ids_T1):
            logprobs_CV = torch.log_softmax(logits_CV.float() / temperature, dim=-1)
            chosen.append(logprobs_CV.gather(1, ids_C1)[:, 0])
            entropy -= logprobs_CV.exp().mul_(logprobs_CV).sum()
        context.mark_non_differentiable(entropy)
        return torch.cat(chosen), entropy

    @staticmethod
    def backward(context: Any, gradient_T: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        logits_TV, ids_T1 = context.saved_tensors
        result_TV, scale_T1 = torch.empty_like(logits_TV), gradient_T[:, None] / context.temperature
        for logits_CV, ids_C1, scale_C1, result_CV in _chunks(logits_TV, ids_T1, scale_T1, result_TV):
            probabilities_CV = torch.softmax(logits_CV.float() / context.temperature, dim=-1)
            result_CV.copy_(probabilities_CV.mul_(-scale_C1).scatter_add_(1, ids_C1, scale_C1))
        return result_TV, None, None


def _chunks(logits_TV: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(_CHUNK[logits_TV.device.type] // logits_TV.shape[1], 1)
    return zip(*(torch.split(tensor, rows) for tensor in (logits_TV, *others)), strict=True)


def policy_loss(
    logprobs_T: Tensor, before_T: Tensor, sequence: Sequence, settings: TrainSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns the clipped objective's loss, and sums for the metrics.

    The ratio is against the weights at the step's start (`before`). Each token is weighted by the truncated
    importance ratio of those weights to the sampler's.
    """
    gap_T = before_T - torch.tensor(sequence.logprobs, device=before_T.device)
    ratio_T = (logprobs_T - before_T).exp()
    plain_T = ratio_T * sequence.advantage
    clipped_T = ratio_T.clamp(1 - settings.clip_below, 1 + settings.clip_above) * sequence.advantage
    loss = -(gap_T.exp().clamp(max=settings.importance_cap) * torch.minimum(plain_T, clipped_T)).sum()
    return loss, {
        "importance_ratio": gap_T.exp().sum(),
        "truncated_fraction": (gap_T.exp() > settings.importance_cap).sum(),
        "clip_fraction": (clipped_T < plain_T).sum(),
        "mismatch": gap_T.abs().sum() * sequence.on_policy,
    }
