"""Samples a batch of prompts together. A suffix names a tensor's dimensions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class Sample:
    """A request for at most `limit` tokens, and those that have been drawn for it."""

    prompt: list[int]
    limit: int
    temperature: float
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """After the temperature, as vLLM's processed logprobs are."""


@torch.inference_mode()
def sample(model: Any, samples: Sequence[Sample], stops: Collection[int]) -> None:
    """Fills in each sample. Those that are the same so far, as a group's rollouts often are, share a row."""
    rows: defaultdict[tuple[tuple[int, ...], float], list[Sample]] = defaultdict(list)
    for one in samples:
        rows[tuple(one.prompt), one.temperature].append(one)
    prompts, active = [prompt for prompt, _ in rows], list(rows.values())
    width = max(map(len, prompts))
    ids_BS = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=model.device)
    mask_BS = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=model.device)
    positions_BS = (mask_BS.cumsum(1) - 1).clamp(min=0)
    output = model(
        input_ids=ids_BS, attention_mask=mask_BS, position_ids=positions_BS, logits_to_keep=1, use_cache=True
    )
    while True:
        next_rows: defaultdict[tuple[int, int], list[Sample]] = defaultdict(list)
        for row, (same, logits_V) in enumerate(zip(active, output.logits[:, -1], strict=True)):
            _draw_tokens(same, logits_V)
            for one in same:
                if one.ids[-1] not in stops and len(one.ids) < one.limit:
                    next_rows[row, one.ids[-1]].append(one)
        if not next_rows:
            return
        if (kept := [row for row, _ in next_rows]) != list(range(len(active))):
            output.cache.reorder_cache(torch.tensor(kept, device=model.device))
        active, positions_B1 = list(next_rows.values()), mask_BS[kept].sum(1, keepdim=True)
        mask_BS = torch.nn.functional.pad(mask_BS[kept], (0, 1), value=1)
        ids_B1 = torch.tensor([[token] for _, token in next_rows], device=model.device)
        output = model(
            input_ids=ids_B1,
            attention_mask=mask_BS,
            position_ids=positions_B1,
            cache=output.cache,
            use_cache=True,
        )


def _draw_tokens(same: Sequence[Sample], logits_V: torch.Tensor) -> None:
    """Draws a token for each of the samples that share these logits."""
    logprobs_V = torch.log_softmax(logits_V.float() / (same[0].temperature or 1), dim=-1)
    if same[0].temperature:
        # torch.multinomial draws a random number for every word of the vocabulary, which is slow on a CPU.
        below_V = logprobs_V.exp().cumsum(0, dtype=torch.float64)
        chosen_N = torch.searchsorted(below_V, below_V.new_empty(len(same)).uniform_() * below_V[-1])
    else:
        chosen_N = logprobs_V.argmax().expand(len(same))
    for one, token, logprob in zip(same, chosen_N.tolist(), logprobs_V[chosen_N].tolist(), strict=True):
        one.ids.append(token)
        one.logprobs.append(logprob)
