"""Marks which services read a setting. One with no mark is read only by a command or another client."""

from dataclasses import dataclass

from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class ReadBy:
    services: tuple[str, ...]


SANDBOX_HOSTS = ReadBy(("harness", "judge"))
MODEL_CLIENTS = ReadBy(("test-agent", "repair-agent", "learner"))
LEARNER = ReadBy(("learner",))
ALL_SERVICES = ReadBy(SANDBOX_HOSTS.services + MODEL_CLIENTS.services)


def services_reading(field: FieldInfo) -> tuple[str, ...]:
    """Returns the services that a field is marked for."""
    return tuple(name for mark in field.metadata if isinstance(mark, ReadBy) for name in mark.services)
