"""Makes a bare `assert` say which values it compared, under runners that do not."""

import ast
import builtins
import operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HELPER = "@execcritic_assert"
_VALUE_CHARS = 2000
_OPERATORS = {
    "Eq": ("==", operator.eq),
    "NotEq": ("!=", operator.ne),
    "Lt": ("<", operator.lt),
    "LtE": ("<=", operator.le),
    "Gt": (">", operator.gt),
    "GtE": (">=", operator.ge),
    "Is": ("is", operator.is_),
    "IsNot": ("is not", operator.is_not),
    "In": ("in", lambda item, whole: item in whole),
    "NotIn": ("not in", lambda item, whole: item not in whole),
}


def compile_test(source: "Any", path: str, mode: str = "exec", *rest: "Any", **options: "Any") -> "Any":
    setattr(builtins, _HELPER, _check)
    tree: Any = ast.parse(source, path, mode)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and node.msg is None:
            node.test = _checked(node.test)
    return compile(ast.fix_missing_locations(tree), path, mode, *rest, **options)


def _checked(test: "Any") -> "Any":
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        test.values = [_checked(value) for value in test.values]
        return test
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        arguments = [ast.Constant(type(test.ops[0]).__name__), test.left, test.comparators[0]]
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        arguments = [ast.Constant("not "), test.operand]
    else:
        arguments = [ast.Constant(""), test]
    return ast.copy_location(ast.Call(ast.Name(_HELPER, ast.Load()), arguments, []), test)


def _check(kind: str, left: "Any", right: "Any" = None) -> bool:
    if kind in _OPERATORS:
        symbol, holds = _OPERATORS[kind]
        if not holds(left, right):
            raise AssertionError(f"assert {_show(left)} {symbol} {_show(right)}")
    elif bool(left) == bool(kind):
        raise AssertionError(f"assert {kind}{_show(left)}")
    return True


def _show(value: "Any") -> str:
    try:
        return repr(value)[:_VALUE_CHARS]
    except Exception:
        return f"<{type(value).__name__}>"
