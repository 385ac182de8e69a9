"""Loads a model from the Hub, a folder, an adapter or an earlier job."""

from typing import Any

import peft
import torch
import transformers

from execcritic.errors import InputError
from execcritic.settings.training import Precision
from execcritic_learner.jobs.folder import Weights


def load_tokenizer(weights: Weights) -> Any:
    tokenizer = _from_pretrained(transformers.AutoTokenizer, weights.base)
    if not tokenizer.chat_template:
        raise InputError(f"{weights.base} has no chat template. Give a chat or instruction model.")
    return tokenizer


def in_bf16(precision: Precision) -> bool:
    """Returns whether to use bf16: by default only on a GPU, since on most CPUs fp32 is faster."""
    return torch.cuda.is_available() if precision == "auto" else precision == "bf16"


def load_base(name: str, precision: Precision = "auto") -> Any:
    dtype = torch.bfloat16 if in_bf16(precision) else torch.float32
    return _from_pretrained(transformers.AutoModelForCausalLM, name, dtype=dtype)


def load_for_training(weights: Weights, lora_rank: int, precision: Precision = "auto") -> Any:
    model = load_base(weights.base, precision)
    if weights.adapter:
        model = peft.PeftModel.from_pretrained(model, weights.adapter, is_trainable=True)
        model = model if lora_rank else model.merge_and_unload().requires_grad_()
    elif lora_rank:
        config = peft.LoraConfig(
            r=lora_rank, lora_alpha=2 * lora_rank, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        model = peft.get_peft_model(model, config)
    # The trainer must see the distribution that the sampler drew from.
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


def _from_pretrained(kind: Any, name: str, **options: Any) -> Any:
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model {name}: {error}") from None
