"""Checks that the models answer, before a run spends anything."""

import contextlib
from collections.abc import Collection

from execcritic.errors import InputError, OperationalError
from execcritic.protocol.names import Role, roles_of
from execcritic.settings import DEFAULT_ENDPOINT, Settings


async def check_models(settings: Settings, roles: Collection[Role]) -> None:
    names = {"test": settings.test_endpoint, "repair": settings.repair_endpoint}
    roles = set(roles) - set(roles_of(settings.seats or ""))
    for role in roles:
        if names[role] not in (DEFAULT_ENDPOINT, *settings.endpoints):
            raise InputError(
                f"there is no endpoint {names[role]!r}. Add it under `endpoints` in the settings."
            )
    for endpoint in {settings.endpoints.get(names[role]) or settings.endpoint(role) for role in roles}:
        from execcritic.agent.model import Model, UnavailableError

        async with contextlib.aclosing(Model(endpoint, settings)) as model:
            try:
                await model.check()
            except UnavailableError as error:
                raise OperationalError(str(error)) from None
