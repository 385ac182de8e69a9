"""Checks that the models answer, before a run spends anything."""

import contextlib
from collections.abc import Collection

from execcritic.agent.models import open_model
from execcritic.agent.models.interface import UnavailableError
from execcritic.errors import InputError, OperationalError
from execcritic.protocol.names import Role, roles_of
from execcritic.redaction import without_path
from execcritic.settings import DEFAULT_ENDPOINT, Settings


async def check_models(settings: Settings, roles: Collection[Role]) -> None:
    """Raises InputError for a bad endpoint or model API, and OperationalError if a server does not answer."""
    names = {"test": settings.test_endpoint, "repair": settings.repair_endpoint}
    roles = set(roles) - set(roles_of(settings.seats or ""))
    for role in roles:
        if names[role] not in (DEFAULT_ENDPOINT, *settings.endpoints):
            raise InputError(
                f"there is no endpoint {names[role]!r}. Add it under `endpoints` in the settings."
            )
    for endpoint in {settings.endpoints.get(names[role]) or settings.endpoint(role) for role in roles}:
        async with contextlib.aclosing(open_model(endpoint, settings)) as model:
            try:
                await model.check()
            except UnavailableError as error:
                # This goes to the terminal and into no event, so it can say which server it was.
                who = f"the model at {without_path(model.url)}" if model.url else "the model's server"
                raise OperationalError(model.explain(error, who)) from None
