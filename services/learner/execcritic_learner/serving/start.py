"""`execcritic serve model`: vLLM if it is on PATH, and otherwise the small server."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Sequence

from execcritic.errors import InputError
from execcritic.service.credentials import Credentials
from execcritic.service.hosting import require_loopback
from execcritic.settings import Settings
from execcritic_learner.jobs.folder import Weights
from execcritic_learner.jobs.launch import SHORT_SPIN, require_torch
from execcritic_learner.serving.middleware import execcritic_keys

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def serve(model: str, listen: str, settings: Settings, extra: Sequence[str]) -> None:
    """Serves a model under the name that it was given by, and an adapter beside its base model."""
    require_loopback(listen)
    if not re.fullmatch(r".+:[1-9]\d{0,4}", listen) or int(listen.rpartition(":")[2]) > 65535:
        raise InputError(f"cannot listen on {listen}. Give HOST:PORT, such as 127.0.0.1:8000.")
    weights, (host, _, port) = Weights.of(model), listen.rpartition(":")
    os.environ[execcritic_keys.KEYS_VARIABLE] = json.dumps(_keys(listen, settings))
    if shutil.which("vllm"):
        switches = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_SERVER_DEV_MODE": "1"}
        search = os.path.dirname(execcritic_keys.__file__), os.environ.get("PYTHONPATH")
        switches["PYTHONPATH"] = os.pathsep.join(filter(None, search))
        command = [*vllm_command(model, weights, host, port, settings), *extra]
        os.execvpe("vllm", [*command, "--middleware", "execcritic_keys.RequireKey"], os.environ | switches)
    if extra:
        raise InputError(
            f"{' '.join(extra)} would go to vLLM, and `vllm` is not on PATH. Install it, or leave that out."
        )
    require_torch()
    os.environ.update(SHORT_SPIN | os.environ)
    asyncio.run(_serve_small(model, weights, host, int(port), settings))


def _keys(listen: str, settings: Settings) -> list[str]:
    """Returns the key that this user's commands send by default, and those that the settings give them."""
    given = (settings.api_key, settings.test_api_key, settings.repair_api_key)
    own = Credentials(settings.home).model_key(f"http://{listen}")
    return [own, *(key.get_secret_value() for key in given if key)]


def vllm_command(model: str, weights: Weights, host: str, port: str, settings: Settings) -> list[str]:
    """Returns the command line that serves `weights` as `model`, in the way that training needs."""
    train = settings.train
    command = ["vllm", "serve", weights.base, "--host", host, "--port", port]
    # By default vLLM gives logprobs before the temperature, and adopts the model's own top-p.
    command += ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm"]
    if train.lora_rank or weights.adapter:
        rank = next((rank for rank in _VLLM_RANKS if rank >= train.lora_rank), train.lora_rank)
        command += ["--enable-lora", "--max-lora-rank", str(rank), "--max-loras", str(train.staleness + 2)]
    named = (
        ["--lora-modules", f"{model}={weights.adapter}"]
        if weights.adapter
        else ["--served-model-name", model]
    )
    return command + named


async def _serve_small(model: str, weights: Weights, host: str, port: int, settings: Settings) -> None:
    import torch
    import uvicorn

    from execcritic_learner.serving.engine import Engine
    from execcritic_learner.serving.server import make_app

    engine = Engine(weights.base, settings.train.precision)
    if weights.adapter:
        await engine.load_adapter(model, weights.adapter)
    torch.manual_seed(settings.seed)
    app = execcritic_keys.RequireKey(make_app(engine, weights.base if weights.adapter else model))
    await uvicorn.Server(uvicorn.Config(app, host, port, access_log=False)).serve()
