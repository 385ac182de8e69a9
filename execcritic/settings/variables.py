"""Refuses an EXECCRITIC_ variable that names no setting, since a mistyped limit would not be one."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import get_origin

from pydantic import BaseModel

from execcritic.errors import InputError

PREFIX = "EXECCRITIC_"

# `load_settings` reads the first, `seat` the next two, and the example workflow the last.
_NOT_SETTINGS = tuple(f"{PREFIX}{name}" for name in ("CONFIG", "SEAT", "PLAYER", "SOURCE"))
# What Kubernetes sets in a pod for each Service of its namespace, such as one named execcritic-harness.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=)"
)


def refuse_unknown(environ: Mapping[str, str], model: type[BaseModel]) -> None:
    """Raises InputError. An empty variable counts as unset."""
    known = dict(_variables(model, PREFIX))
    tables = tuple(f"{name}__" for name, is_table in known.items() if is_table)
    faults = []
    for name, value in sorted(environ.items()):
        upper = name.upper()
        if not (value and upper.startswith(PREFIX)) or upper in known or upper.startswith(tables):
            continue
        if name not in _NOT_SETTINGS and not _SERVICE_LINK.match(f"{name}={value}"):
            meant = _nearest(upper, [*known, *_NOT_SETTINGS])
            faults.append(f"{name} is not a setting. {f'Did you mean {meant}?' if meant else 'Unset it.'}")
    if faults:
        raise InputError("\n".join(faults))


def _variables(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, bool]]:
    """Each variable's name, and whether it is a table whose keys the user chooses."""
    for name, field in model.model_fields.items():
        kind = field.annotation
        yield prefix + name.upper(), get_origin(kind) is dict
        if not get_origin(kind) and isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _variables(kind, f"{prefix}{name.upper()}__")


def _nearest(name: str, known: list[str]) -> str | None:
    """A name that lacks only its section comes before one that is spelt alike."""
    typed, tails = name.removeprefix(PREFIX), [one.removeprefix(PREFIX) for one in known]
    near = [tail for tail in tails if tail.endswith(f"__{typed}")] or difflib.get_close_matches(
        typed, tails, 1, 0.7
    )
    return PREFIX + near[0] if near else None
