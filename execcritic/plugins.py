"""Loads a plug-in that the operator's settings name. No event or repository ever names one."""

import contextlib
import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator, Mapping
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
    if name.endswith(".py"):
        raise InputError(f"{kind} names the file {name}, and nothing in it. Add `:` and the object's name.")
    if not source.endswith(".py"):
        with _loading(
            kind, name, "Install it where this process runs, or give it as /whole/path/file.py:name."
        ):
            return pkgutil.resolve_name(name)
    if not Path(source).is_absolute():
        raise InputError(f"{kind} names the file {source}, whose path is relative. Give its whole path.")
    if not Path(source).is_file():
        raise InputError(f"{kind} names the file {source}, which is not there. Correct the path.")
    with _loading(kind, name, "Correct the file."):
        module = _from_file(source)
    if not hasattr(module, attribute):
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(
            f"{kind} names {attribute}, which {source} lacks. It defines: {', '.join(own) or 'nothing'}."
        )
    return getattr(module, attribute)


@contextlib.contextmanager
def _loading(kind: str, name: str, cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"cannot load {name}, which {kind} names: {type(error).__name__}: {error}. {cure}"
        ) from None


@functools.cache
def _from_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"execcritic_plugin_{len(sys.modules)}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
