"""Makes linear attention cheap on a CPU.

There, transformers falls back to plain torch. Its delta rule copies the whole sequence for each chunk in the
backward pass, so here it is given a short segment at a time. Its convolution transposes the sequence twice.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

SEGMENT_TOKENS = 128

_RULE, _CONVOLUTION = "torch_chunk_gated_delta_rule", "causal_conv1d_fn"

Rule = Callable[..., tuple[Tensor, Tensor | None]]


def replace_fallbacks(model: Any) -> None:
    """Changes the delta rule and convolution of this kind of model, if it has them, for the whole process."""
    for module in {sys.modules[type(part).__module__] for part in model.modules()}:
        if (rule := vars(module).get(_RULE)) and not isinstance(rule, functools.partial):
            setattr(module, _RULE, functools.partial(_in_segments, rule))
            setattr(module, _CONVOLUTION, _convolve)


def _convolve(
    inputs_BCT: Tensor,
    weight_CK: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **_: Any,
) -> Tensor:
    """Convolves each channel with its past. Only in two dimensions does torch leave the channels last."""
    (channels, width), tokens = weight_CK.shape, inputs_BCT.shape[2]
    inputs_BC1T, padding = inputs_BCT.to(weight_CK.dtype)[:, :, None], (0, (width - 1) * dilation)
    padded_BC1T = torch.conv2d(
        inputs_BC1T, weight_CK[:, None, None], bias, 1, padding, (1, dilation), channels
    )
    outputs_BCT = padded_BC1T[:, :, 0, :tokens]
    return (ACT2FN[activation](outputs_BCT) if activation else outputs_BCT).to(inputs_BCT.dtype)


def _in_segments(
    rule: Rule, *qkv: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None, **options: Any
) -> tuple[Tensor, Tensor | None]:
    outputs, state = [], initial_state
    options["output_final_state"] = True
    for *own, decay, rate in zip(
        *(torch.split(one, SEGMENT_TOKENS, 1) for one in (*qkv, g, beta)), strict=True
    ):
        output, state = rule(*own, g=decay, beta=rate, initial_state=state, **options)
        outputs.append(output)
    return torch.cat(outputs, 1), state
