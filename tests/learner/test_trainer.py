"""The trainer on a tiny model of the paper's architecture, which is sharded as it loads, as on a GPU."""

import os
import random
from unittest import mock

import pytest
import torch
import transformers
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from execcritic.logs.sequences import Sequence
from execcritic.settings.training import TrainSettings
from execcritic_learner.jobs.folder import Weights
from execcritic_learner.training import linear_attention, models
from execcritic_learner.training.trainer import Trainer
from support import one_rank
from support.tiny_model import make_model, make_tokenizer
from support.tiny_qwen import SIZES

UNWEIGHTED = {"importance_cap": 1, "gradient_clip": 1e9}


@pytest.fixture(scope="module", autouse=True)
def rank(tmp_path_factory):
    with mock.patch.dict(os.environ):
        one_rank.join(tmp_path_factory.mktemp("rank"))
        yield


@pytest.fixture(autouse=True)
def unsharded():
    yield
    unset_hf_deepspeed_config()


def row(seed, length, advantage):
    dice = random.Random(seed)
    trained = [at for at in range(10, length) if at % 20 < 8]
    return Sequence([dice.randrange(250) for _ in range(length)], trained, [-70.0] * len(trained), advantage)


ROWS = [row(0, 300, 0.5), row(1, 150, -0.5)]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """By LoRA's rank: some weights, and their gradient in plain torch."""
    base, adapter = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("adapter")
    torch.manual_seed(0)
    transformers.Qwen3_5MoeForCausalLM(
        transformers.Qwen3_5MoeTextConfig(vocab_size=256, **SIZES)
    ).save_pretrained(base)
    make_tokenizer(["a"]).save_pretrained(base)
    adapted = models.add_adapter(models.load_base(str(base)), 2)
    assert sum(".experts." in name for name, one in adapted.named_parameters() if one.requires_grad) == 4 * 4
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    adapted.save_pretrained(adapter)
    both = {0: Weights(str(base)), 2: Weights.of(str(adapter))}
    return {
        r: (one, one_rank.plain_gradient(models.load_for_training(one, r), ROWS)) for r, one in both.items()
    }


@pytest.mark.parametrize(("lora_rank", "offload"), [(2, False), (0, True)])
def test_the_recipes_settings_give_the_gradient_of_plain_torch(expected, lora_rank, offload, tmp_path):
    weights, gradient = expected[lora_rank]
    settings = TrainSettings(lora_rank=lora_rank, zero_stage=3, recompute=True, offload=offload, **UNWEIGHTED)
    trainer = Trainer(weights, settings.model_copy(update={"learning_rate": 0.01}))
    trainer.step(ROWS, policy_gradient=True)
    assert (one_rank.first_gradient(trainer) - gradient).norm() < 1e-3 * gradient.norm()
    trainer.save_weights(tmp_path)
    after = trainer.logprobs(ROWS)[1]
    assert Trainer(Weights.of(str(tmp_path)), settings).logprobs(ROWS)[1] == pytest.approx(after, abs=1e-4)


@pytest.mark.parametrize(
    ("zero_stage", "offload"), [(1, False), (2, False), (2, True), (3, False), (3, True)]
)
def test_in_bf16_small_gradients_are_not_lost_behind_large_ones_that_cancel(tmp_path, zero_stage, offload):
    weights = Weights(str(make_model(tmp_path, ["ab"])))
    settings = TrainSettings(
        precision="bf16", lora_rank=0, zero_stage=zero_stage, offload=offload, **UNWEIGHTED
    )

    def gradient(large):
        # The ids after the last trained token make the passes differ, in this order, and change no gradient.
        rows = [Sequence([5, 6, 7, n], [2], [-70.0], one) for n, one in enumerate([large, 1, -large])]
        trainer = Trainer(weights, settings)
        trainer.step(rows, policy_gradient=True)
        return one_rank.first_gradient(trainer)

    assert (gradient(1024) - (small := gradient(0))).norm() < 0.01 * small.norm()


def test_a_checkpoint_from_stage_1_with_sums_in_bf16_resumes(tmp_path, monkeypatch):
    weights, rows = Weights(str(make_model(tmp_path / "base", ["ab"]))), [row(0, 30, 1)]
    settings = TrainSettings(precision="bf16", lora_rank=0, zero_stage=1, learning_rate=0.01, **UNWEIGHTED)
    with monkeypatch.context() as patch:
        config = {"train_batch_size": 1, "bf16": {"enabled": True}, "zero_optimization": {"stage": 1}}
        patch.setattr("execcritic_learner.training.trainer._engine_config", lambda _: config)
        released = Trainer(weights, settings)
    released.step(rows, policy_gradient=True)
    released.save_engine(tmp_path)
    (resumed := Trainer(weights, settings)).restore(tmp_path)
    assert resumed.logprobs(rows) == released.logprobs(rows)
    assert one_rank.first_gradient(resumed).equal(one_rank.first_gradient(released))


@pytest.mark.parametrize("dilation", [1, 2])
def test_the_cpus_convolution_sees_only_each_channels_past(dilation):
    inputs, weight, bias = torch.randn(2, 9, 5).transpose(1, 2), torch.randn(5, 4), torch.randn(5)
    padded = torch.nn.functional.pad(inputs, (3 * dilation, 0))
    plain = torch.conv1d(padded, weight[:, None], bias, dilation=dilation, groups=5)
    found = linear_attention._convolve(inputs, weight, bias, "silu", dilation)
    assert torch.allclose(found, torch.nn.functional.silu(plain), atol=1e-5)
