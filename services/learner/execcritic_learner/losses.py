"""The losses, summed over one sequence's trained tokens. A suffix names a tensor's dimensions."""

from typing import Any

import torch
from torch import Tensor

from execcritic.training import TrainSettings
from execcritic_learner.sequences import Sequence


def token_logprobs(model: Any, sequence: Sequence, device: torch.device) -> tuple[Tensor, Tensor]:
    """Of the trained tokens, at the sampler's temperature. Also returns the sum of the entropies there."""
    ids_S = torch.tensor(sequence.ids, device=device)
    places_T = torch.tensor(sequence.trained, device=device)
    logits_TV = model(input_ids=ids_S[None, :-1], logits_to_keep=places_T - 1, use_cache=False).logits[0]
    logprobs_TV = torch.log_softmax(logits_TV.float() / sequence.temperature, dim=-1)
    with torch.no_grad():
        entropy = -(logprobs_TV.exp() * logprobs_TV).sum()
    return logprobs_TV.gather(1, ids_S[places_T, None])[:, 0], entropy


def policy_loss(
    logprobs_T: Tensor, before_T: Tensor, sequence: Sequence, settings: TrainSettings
) -> tuple[Tensor, dict[str, Tensor]]:
    """The clipped objective against the weights at the step's start (`before`), weighted by the truncated
    ratio of those weights to the sampler's. Also returns sums for the metrics."""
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
