"""The APIs through which an agent calls a model. A new one is a module here, and its line in `BUILT_IN`."""

from execcritic import plugins
from execcritic.agent.models.interface import ModelApi
from execcritic.errors import InputError
from execcritic.settings import Endpoint, Settings

BUILT_IN = {"openai-chat": "execcritic.agent.models.openai_chat:OpenAiChat"}


def open_model(endpoint: Endpoint, settings: Settings) -> ModelApi:
    """Makes the client of an endpoint, importing only its own API. Raises InputError if it cannot."""
    setting, name = ("an endpoint's api", endpoint.api) if endpoint.api else ("model_api", settings.model_api)
    api = plugins.load(setting, name, BUILT_IN)
    if not (isinstance(api, type) and issubclass(api, ModelApi)):
        raise InputError(f"{setting} names {name}, which is no subclass of {ModelApi.__module__}.ModelApi.")
    try:
        return api(endpoint, settings)
    except TypeError as error:
        raise InputError(
            f"{setting} names {name}, which cannot be made: {error}. "
            "It must take (endpoint, settings), and define `complete`."
        ) from None
