"""Brings a module that is already imported up to date, where that is the same as having imported the new one.

It is the same when the two differ only inside functions that have not run yet.
"""

import gc
import sys
import types
import warnings
import weakref

import execcritic_trail as trail

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Set

_SUSPENDED = {
    types.GeneratorType: "gi_code",
    types.CoroutineType: "cr_code",
    types.AsyncGeneratorType: "ag_code",
}
_VARIADIC, _NO_CELLS = (0x04, 0x08), 0x40

_functions: "Dict[str, List[Any]]" = {}
_running: "Set[Any]" = set()


class Unfit(Exception):
    pass


def survey() -> None:
    """Once, in the server: a walk over the heap in each fork would copy all of it."""
    if gc.get_freeze_count():
        raise RuntimeError("the runner hid objects from the garbage collector")
    gc.collect()
    for thing in gc.get_objects():
        if type(thing) is types.FunctionType:
            _functions.setdefault(thing.__code__.co_filename, []).append(weakref.ref(thing))
        elif type(thing) in _SUSPENDED:
            _running.add(trail.place(getattr(thing, _SUSPENDED[type(thing)])))
    frame: Any = sys._getframe()
    while frame:
        _running.add(trail.place(frame.f_code))
        frame = frame.f_back


def swap(path: str) -> None:
    """Raises Unfit. Nothing of the new text runs here."""
    old, pairs = trail.modules[path], {}  # type: Any, Dict[int, Any]
    try:
        with open(trail.ROOT + path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("error")
            new = compile(file.read(), old.co_filename, "exec", dont_inherit=True)
    except Exception:
        raise Unfit from None
    _pair(old, new, pairs)
    for function in filter(None, (reference() for reference in _functions.get(old.co_filename, ()))):
        if id(function.__code__) not in pairs:
            raise Unfit
        function.__code__ = pairs[id(function.__code__)]


def _pair(old: "Any", new: "Any", pairs: "Dict[int, Any]") -> None:
    pairs[id(old)] = new
    if _outside(old) != _outside(new) or (trail.place(old) in _running and old != new):
        raise Unfit
    if trail.place(old) in trail.ran:
        if _inside(old) != _inside(new):
            raise Unfit
        for before, after in zip(old.co_consts, new.co_consts):
            if isinstance(before, types.CodeType):
                _pair(before, after, pairs)


def _outside(code: "Any") -> "Any":
    """What a decorator may have seen: the signature, the kind of function and the docstring."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    arguments = counts[0] + counts[2] + sum(bool(code.co_flags & flag) for flag in _VARIADIC)
    docstring = [first for first in code.co_consts[:1] if isinstance(first, str)]
    kind = code.co_flags & ~_NO_CELLS
    return code.co_name, counts, code.co_varnames[:arguments], code.co_freevars, kind, docstring


def _inside(code: "Any") -> "Any":
    """All that it does, without line numbers or the code nested in it."""
    constants = ["code" if isinstance(one, types.CodeType) else repr(one) for one in code.co_consts]
    handlers = getattr(code, "co_exceptiontable", b"")
    return code.co_code, constants, code.co_names, code.co_varnames, code.co_cellvars, handlers
