"""Loads a plug-in that the operator's settings name. No event or repository ever names one."""

import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from execcritic.errors import InputError


def load(kind: str, name: str, built_in: Mapping[str, str] | None = None) -> Any:
    """Returns what `name` stands for: a key of `built_in`, `package.module:object` or `/path/file.py:object`.

    `kind` is the setting's name, for the error.
    """
    built_in = built_in or {}
    if name in built_in:
        return pkgutil.resolve_name(built_in[name])
    source, _, attribute = name.rpartition(":")
    if not source and "." not in name:
        known = f"one of {', '.join(built_in)}, or " if built_in else ""
        raise InputError(f"{kind} cannot be {name!r}. Give {known}a path such as package.module:name.")
    if source.endswith(".py") and not Path(source).is_absolute():
        raise InputError(f"{kind} names the file {source}, whose path is relative. Give its whole path.")
    try:
        return (
            getattr(_from_file(source), attribute) if source.endswith(".py") else pkgutil.resolve_name(name)
        )
    except Exception as error:
        raise InputError(
            f"cannot load {name}, which {kind} names: {type(error).__name__}: {error}. "
            "Install it where this process runs, or give it as /whole/path/file.py:name."
        ) from None


@functools.cache
def _from_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"execcritic_plugin_{len(sys.modules)}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
