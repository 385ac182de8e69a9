"""Puts a checkpoint on a model server, through vLLM's API."""

import contextlib
from typing import Any

import openai

from execcritic.errors import OperationalError
from execcritic.settings import Endpoint
from execcritic_learner.folders import Weights

LOAD_SECONDS = 3600


class Loader:
    def __init__(self, endpoint: Endpoint) -> None:
        if not endpoint.url:
            raise OperationalError("the learner has no model server. Give it --model-url.")
        key = endpoint.api_key.get_secret_value() if endpoint.api_key else "none"
        self._url = endpoint.url
        self._client = openai.OpenAI(base_url=endpoint.url, api_key=key, timeout=LOAD_SECONDS)
        self._base: str | None = None
        """The whole weights that the server holds."""

    def load(self, weights: Weights, version: str) -> str:
        """Returns the name to ask for. vLLM's cache knows an adapter by its name, so each has a new one."""
        try:
            models = self._client.models.list().data
            served = next(model for model in models if not getattr(model, "parent", None))
            if weights.base != (self._base or getattr(served, "root", served.id)):
                self._reload(weights.base)
            if not weights.adapter:
                return served.id
            if version in (model.id for model in models):
                self._post("/v1/unload_lora_adapter", {"lora_name": version})
            self._post("/v1/load_lora_adapter", {"lora_name": version, "lora_path": weights.adapter})
        except openai.APIError as error:
            raise OperationalError(
                f"the model server at {self._url} did not load {weights.adapter or weights.base}: {error}. "
                "Start it with `execcritic serve model`, where it can read that folder."
            ) from None
        return version

    def unload(self, version: str) -> None:
        with contextlib.suppress(openai.NotFoundError):
            self._post("/v1/unload_lora_adapter", {"lora_name": version})

    def _reload(self, path: str) -> None:
        # Requests in flight wait, and are computed again under the new weights.
        self._post("/pause?mode=keep&clear_cache=true", {})
        try:
            self._post("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": path}})
        finally:
            self._post("/resume", {})
        self._base = path

    def _post(self, route: str, body: dict[str, Any]) -> None:
        self._client.post(self._url.removesuffix("/v1") + route, cast_to=str, body=body)
