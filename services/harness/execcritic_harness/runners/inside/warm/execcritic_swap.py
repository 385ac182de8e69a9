"""Brings a module that is already imported up to date, where that is the same as having imported the new one.

It is the same when the two differ only inside functions that have not run, or as `execcritic_heads` allows.
"""

import ast
import gc
import os
import sys
import types
import warnings
import weakref

import execcritic_heads as heads
import execcritic_trail as trail
from execcritic_heads import Unfit as Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Set

_SUSPENDED = {
    types.GeneratorType: "gi_code",
    types.CoroutineType: "cr_code",
    types.AsyncGeneratorType: "ag_code",
}
_VARIADIC, _NO_CELLS = (0x04, 0x08), 0x40

_functions: "Dict[str, List[Any]]" = {}
_running: "Set[Any]" = set()


def survey() -> None:
    """Once, in the server: a walk over the heap in each fork would copy all of it."""
    gc.collect()
    heads.count_names()
    for thing in gc.get_objects():
        if type(thing) is types.FunctionType:
            _functions.setdefault(thing.__code__.co_filename, []).append(weakref.ref(thing))
        elif type(thing) in _SUSPENDED:
            _running.add(trail.place(getattr(thing, _SUSPENDED[type(thing)])))
    # `gc.freeze` hides our own functions too. Its count says nothing: Python 3.12 starts with some frozen.
    if survey.__code__.co_filename not in _functions:
        raise RuntimeError("the runner hid objects from the garbage collector")
    frame: Any = sys._getframe()
    while frame:
        _running.add(trail.place(frame.f_code))
        frame = frame.f_back


def swap(path: str, base: str) -> None:
    """Raises Unfit. `base` is a file with the old text. Nothing of the new text runs here."""
    old, pairs = trail.modules[path], {}  # type: Any, Dict[int, Any]
    with open(trail.ROOT + path, "rb") as file, open(base, "rb") as base_file:
        text, base_text = file.read(), base_file.read()
    os.remove(base)
    new = _compile(text, old)
    try:
        _pair(old, new, pairs)
    except Unfit:
        tree = _compile(text, old, ast.PyCF_ONLY_AST)
        changed = {
            h.place: h for h in heads.take_heads(_compile(base_text, old, ast.PyCF_ONLY_AST), tree, [])
        }
        imports = list(heads.take_imports(tree, old))
        _pair(old, _compile(tree, old), pairs)
        for namespace, name in imports:
            namespace[name] = sys.modules[name]
        for code in _nested(old):
            head = changed.pop(trail.place(pairs[id(code)])[1:], None) if id(code) in pairs else None
            if head:
                _change_head(code, head, new, pairs)
        if changed:
            raise
    for function in filter(None, (reference() for reference in _functions.get(old.co_filename, ()))):
        if id(function.__code__) not in pairs:
            raise Unfit
        function.__code__ = pairs[id(function.__code__)]


def _change_head(old: "Any", head: "heads.Head", module: "Any", pairs: "Dict[int, Any]") -> None:
    found = [code for code in _nested(module) if trail.place(code)[1:] == head.place]
    made = [one for one in _functions.get(old.co_filename, ()) if one() and one().__code__ is old]
    if trail.place(old) in trail.ran or len(found) != 1 or len(made) != 1:
        raise Unfit
    if found[0].co_freevars != old.co_freevars:
        raise Unfit
    head.give(made[0], found[0], heads.docstring(old))
    pairs[id(found[0])] = found[0]


def _compile(source: "Any", like: "Any", flags: int = 0) -> "Any":
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return compile(source, like.co_filename, "exec", flags, dont_inherit=True)
    except Exception:
        raise Unfit from None


def _nested(code: "Any") -> "Iterator[Any]":
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield inner
            yield from _nested(inner)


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
    kind = code.co_flags & ~_NO_CELLS
    return code.co_name, counts, code.co_varnames[:arguments], code.co_freevars, kind, heads.docstring(code)


def _inside(code: "Any") -> "Any":
    """All that it does, without line numbers or the code nested in it."""
    constants = ["code" if isinstance(one, types.CodeType) else repr(one) for one in code.co_consts]
    handlers = getattr(code, "co_exceptiontable", b"")
    return code.co_code, constants, code.co_names, code.co_varnames, code.co_cellvars, handlers
