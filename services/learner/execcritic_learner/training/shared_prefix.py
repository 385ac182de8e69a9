"""One pass, forwards and backwards, over the prompt that a prefix group's branches share."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer


def has_plain_cache(model: Any) -> bool:
    """Returns whether later tokens need only keys and values. A sliding or recurrent layer keeps more."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


class SharedPrefix:
    """A prefix's keys and values. Branches read copies, which gather gradients for `loss` to pass on."""

    def __init__(self, model: Any, ids: list[int], device: torch.device) -> None:
        output = model(input_ids=torch.tensor([ids], device=device), logits_to_keep=1, use_cache=True)
        self._logits = output.logits
        self._states = [state for layer in output.cache.layers for state in (layer.keys, layer.values)]
        self._copies = [state.detach().requires_grad_() for state in self._states]

    def cache(self) -> DynamicCache:
        return DynamicCache(zip(self._copies[::2], self._copies[1::2], strict=True))

    def loss(self) -> Tensor:
        """Returns a surrogate loss, whose gradient is that of the branches' losses through the prefix."""
        terms = [(state * copy.grad).sum() for state, copy in zip(self._states, self._copies, strict=True)]
        # ZeRO expects every pass to reach every weight, and no key or value depends on the last layer's end.
        return torch.stack([*terms, self._logits.sum() * 0]).sum()
