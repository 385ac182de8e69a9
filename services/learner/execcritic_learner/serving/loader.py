"""Puts a checkpoint on a model server, through vLLM's API."""

from pathlib import Path
from typing import Any

import openai

from execcritic.errors import OperationalError
from execcritic.redaction import redact
from execcritic.service.auth import model_key
from execcritic.settings import Endpoint, load_settings
from execcritic_learner.jobs.folder import Weights

LOAD_SECONDS = 3600


class Loader:
    def __init__(self, endpoint: Endpoint, home: Path | None = None) -> None:
        """Takes the default key from `home`, or without one from the `home` of the settings."""
        if not endpoint.url:
            raise OperationalError("the learner has no model server. Give it --model-url.")
        self._key = model_key(endpoint, home or load_settings().home)
        self._url = endpoint.url
        self._client = openai.OpenAI(base_url=endpoint.url, api_key=self._key or "none", timeout=LOAD_SECONDS)
        self._base: str | None = None
        """The whole weights that the server holds."""

    def load(self, weights: Weights, version: str) -> str:
        """Has the server load the weights, and returns the name to ask for.

        vLLM's cache knows an adapter by its name, so each is given a new one, `version`.
        """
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
            raise self._failure(f"load {weights.adapter or weights.base}", error) from None
        return version

    def unload(self, version: str) -> None:
        try:
            self._post("/v1/unload_lora_adapter", {"lora_name": version})
        except openai.NotFoundError:
            pass
        except openai.APIError as error:
            raise self._failure(f"unload {version}", error) from None

    def _failure(self, action: str, error: Exception) -> OperationalError:
        return OperationalError(
            f"the model server did not {action}: {redact(str(error), self._url, self._key)}. "
            "Start it with `execcritic serve model`, where it can read the job's folder."
        )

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
