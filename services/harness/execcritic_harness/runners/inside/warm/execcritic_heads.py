"""Edits to a module's own statements that can be made after it has run: to the head of a plain function
(its parameters and docstring), and a new import from the standard library."""

import __future__

import ast
import builtins
import os
import sys

import execcritic_trail as trail

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Tuple

_STANDARD = os.path.dirname(os.__file__)
_NAMESPACE_READERS = {"dir", "globals", "locals", "vars"}

_names: "Dict[int, int]" = {}
"""How many names in modules each function has, by its id."""


class Unfit(Exception):
    pass


class Head:
    def __init__(self, old: "Any", new: "Any", classes: "List[Any]") -> None:
        self.place = new.lineno, new.name
        self._old, self._classes = old, classes
        self._defaults, self._annotations = _defaults(new), _annotations(new)
        self._keywords = {parameter.arg for parameter in new.args.kwonlyargs}

    def give(self, reference: "Any", code: "Any", documented: "Any") -> None:
        """To the function behind a weak reference, unless anything but a name has had hold of it."""
        names = _names.get(id(reference()), 0) + bool(self._classes)
        # An inspected function is held by the trail.
        if sys.getrefcount(reference()) - 1 != names or reference().__doc__ != documented:
            raise Unfit
        function = reference()
        had = {
            **dict(zip(_defaults(self._old), function.__defaults__ or ())),
            **(function.__kwdefaults__ or {}),
        }
        defaults = _values(self._defaults, _defaults(self._old), had, _constant)
        lazy = code.co_flags & __future__.annotations.compiler_flag
        function.__annotations__ = _values(
            self._annotations,
            _annotations(self._old),
            function.__annotations__,
            lambda node: self._builtin(node, function).__name__ if lazy else self._builtin(node, function),
        )
        function.__defaults__ = tuple(v for k, v in defaults.items() if k not in self._keywords) or None
        function.__kwdefaults__ = {k: v for k, v in defaults.items() if k in self._keywords} or None
        function.__code__, function.__doc__ = code, docstring(code)

    def _builtin(self, node: "Any", function: "Any") -> "Any":
        name = getattr(node, "id", "")
        bound = (n for owner in self._classes for statement in owner.body for n in _bound(statement))
        kind = vars(builtins).get(name)
        if not isinstance(kind, type) or kind.__name__ != name or name in {*function.__globals__, *bound}:
            raise Unfit
        return kind


def count_names() -> None:
    for value in (value for space in _namespaces() for value in space.values()):
        if type(value) is type(count_names):
            _names[id(value)] = _names.get(id(value), 0) + 1


def docstring(code: "Any") -> "Any":
    return next((first for first in code.co_consts[:1] if isinstance(first, str)), None)


def take_heads(old: "Any", new: "Any", classes: "List[Any]") -> "Iterator[Head]":
    """Puts the old heads back into the new tree, and gives those that they replace."""
    for node in new.body:
        twins = [one for one in old.body if type(one) is type(node) and _bound(one) == _bound(node)]
        if isinstance(node, ast.ClassDef) and len(twins) == 1:
            yield from take_heads(twins[0], node, [*classes, node])
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and len(twins) == 1:
            (twin,) = twins
            if _head(twin) == _head(node):
                continue
            # From 3.14, annotations are code of their own. A class renames its private parameters.
            private = any(one.arg.startswith("__") for one in (*_parameters(twin), *_parameters(node)))
            if node.decorator_list or private or sys.version_info >= (3, 14):
                raise Unfit
            yield Head(twin, node, classes)
            node.args, node.returns = twin.args, twin.returns
            node.body = [*_doc(twin), *node.body[len(_doc(node)) :]] or twin.body


def take_imports(new: "Any", old: "Any") -> "Iterator[Tuple[Dict[str, Any], str]]":
    """Takes out each new `import name` that does no more than bind the name, and says where to bind it."""
    spaces = [space for space in _namespaces() if space.get("__file__") == old.co_filename]
    for node in [node for node in new.body if isinstance(node, ast.Import) and len(spaces) == 1]:
        names = [alias.name for alias in node.names]
        if any(alias.asname for alias in node.names) or set(names) & {*old.co_names, *spaces[0]}:
            continue
        if not all(map(_is_standard, names)) or _is_copied(old, spaces[0]):
            raise Unfit
        new.body.remove(node)
        yield from ((spaces[0], name) for name in names)


def _is_standard(name: str) -> bool:
    module = None if "." in name or name in vars(builtins) else sys.modules.get(name)
    file = getattr(module, "__file__", None) or ""
    return bool(module) and (
        name in sys.builtin_module_names or (file.startswith(_STANDARD) and "-packages/" not in file)
    )


def _is_copied(code: "Any", namespace: "Dict[str, Any]") -> bool:
    """Whether the module may have listed its names, or another may have taken them all."""
    ends = {namespace["__name__"].rpartition(".")[2], *([""] if "__path__" in namespace else [])}
    return bool(trail.starred & ends or _NAMESPACE_READERS & set(code.co_names))


def _namespaces() -> "List[Dict[str, Any]]":
    modules = {id(module): module for module in sys.modules.values() if type(module) is type(sys)}
    return [vars(module) for module in modules.values()]


def _bound(statement: "Any") -> "List[str]":
    if hasattr(statement, "name"):
        return [statement.name]
    names = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return [getattr(node, "id", "") for node in names]


def _doc(function: "Any") -> "List[Any]":
    return [] if ast.get_docstring(function, clean=False) is None else [function.body[0]]


def _head(function: "Any") -> "List[Any]":
    return [node and ast.dump(node) for node in (function.args, function.returns, *_doc(function))]


def _parameters(function: "Any") -> "List[Any]":
    taken = function.args
    return list(filter(None, (*taken.posonlyargs, *taken.args, taken.vararg, *taken.kwonlyargs, taken.kwarg)))


def _defaults(function: "Any") -> "Dict[str, Any]":
    """Those of positional parameters come first."""
    taken = function.args
    positional = [*taken.posonlyargs, *taken.args]
    optional = [*positional[len(positional) - len(taken.defaults) :], *taken.kwonlyargs]
    return {one.arg: node for one, node in zip(optional, (*taken.defaults, *taken.kw_defaults)) if node}


def _annotations(function: "Any") -> "Dict[str, Any]":
    found = {**{one.arg: one.annotation for one in _parameters(function)}, "return": function.returns}
    return {name: node for name, node in found.items() if node}


def _values(new: "Dict[str, Any]", old: "Dict[str, Any]", had: "Any", evaluate: "Any") -> "Dict[str, Any]":
    """An expression that has not changed keeps its value. One that is gone must have done nothing."""
    same = {name for name in new if name in old and ast.dump(new[name]) == ast.dump(old[name])}
    if set(had) != set(old):
        raise Unfit
    for name in set(old) - same:
        evaluate(old[name])
    return {name: had[name] if name in same else evaluate(node) for name, node in new.items()}


def _constant(node: "Any") -> "Any":
    if not isinstance(node, ast.Constant):
        raise Unfit
    return node.value
