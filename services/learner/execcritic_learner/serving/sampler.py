"""Samples a batch of prompts together. A suffix names a tensor's dimensions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class Sample:
    prompt: list[int]
    limit: int
    temperature: float
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """After the temperature, as vLLM's processed logprobs are."""


@torch.inference_mode()
def sample(model: Any, samples: Sequence[Sample], stops: Collection[int]) -> None:
    """Fills in each sample. The rollouts of a group open with the same prompt, which is read once."""
    prompts = list(dict.fromkeys(tuple(one.prompt) for one in samples))
    width = max(map(len, prompts))
    ids_BS = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=model.device)
    mask_BS = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=model.device)
    places_BS = (mask_BS.cumsum(1) - 1).clamp(min=0)
    output = model(
        input_ids=ids_BS, attention_mask=mask_BS, position_ids=places_BS, logits_to_keep=1, use_cache=True
    )
    cache, logits_BV = output.cache, output.logits[:, -1]
    active, rows = list(samples), [prompts.index(tuple(one.prompt)) for one in samples]
    logits_BV = logits_BV[rows]
    while True:
        chosen_B = _choose(active, logits_BV)
        going = [n for n, one in enumerate(active) if one.ids[-1] not in stops and len(one.ids) < one.limit]
        if not going:
            return
        if (kept := [rows[n] for n in going]) != list(range(len(mask_BS))):
            cache.reorder_cache(torch.tensor(kept, device=model.device))
        active, rows = [active[n] for n in going], list(range(len(going)))
        places_B1 = mask_BS[kept].sum(1, keepdim=True)
        mask_BS = torch.nn.functional.pad(mask_BS[kept], (0, 1), value=1)
        inputs = {"input_ids": chosen_B[going, None], "attention_mask": mask_BS, "position_ids": places_B1}
        logits_BV = model(**inputs, cache=cache, use_cache=True).logits[:, -1]


def _choose(active: Sequence[Sample], logits_BV: torch.Tensor) -> torch.Tensor:
    heat_B = torch.tensor([one.temperature for one in active], device=logits_BV.device)
    logprobs_BV = torch.log_softmax(logits_BV.float() / heat_B.where(heat_B > 0, 1)[:, None], dim=-1)
    # torch.multinomial draws a random number for every word of the vocabulary, which is slow on a CPU.
    below_BV = logprobs_BV.exp().cumsum(1, dtype=torch.float64)
    drawn_B1 = torch.rand_like(below_BV[:, -1:]) * below_BV[:, -1:]
    chosen_B = torch.searchsorted(below_BV, drawn_B1)[:, 0].where(heat_B > 0, logprobs_BV.argmax(1))
    logprobs = logprobs_BV.gather(1, chosen_B[:, None])[:, 0].tolist()
    for one, token, logprob in zip(active, chosen_B.tolist(), logprobs, strict=True):
        one.ids.append(token)
        one.logprobs.append(logprob)
    return chosen_B
