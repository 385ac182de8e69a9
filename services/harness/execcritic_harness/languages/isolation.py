"""Cuts from a test file all the tests that a patch adds or changes, but for one."""

import ast
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

# The first line of a test in Go, Rust, Java, JavaScript or GoogleTest.
_OPENER = re.compile(
    rb"func (Test|Example|Fuzz|Benchmark)\w*\(|\s*(#\[(\w+::)*(test|rstest)\b|@(Parameterized)?Test\b"
    rb"|(public )?void test\w*\(|(it|test|specify)(\.\w+)*[(`]|TEST(_[FP])?\()"
)
_NAME = re.compile(
    rb"(?s)\s*(?:func (\w+)|TEST\w*\(\s*\w+,\s*(\w+)|(?=[#@]|public|void).*?\b(?:fn|void) (\w+)"
    rb"""|(?:it|test|specify)(?:\.each\b.*?[)`]|[\w.]*)\(\s*(?:"(.*?)"|'(.*?)'|`(.*?)`))"""
)
_ATTACHED = re.compile(rb"\s*(@\w|#\[|//)")
_GO_IMPORT = re.compile(rb'(?m)^(import |\t)(\w+ )?"(?:[^"\n]*/)??([\w.-]+?)(?:[./]v\d+)?"$')


@dataclass(frozen=True)
class Case:
    id: str
    index: int
    """Its place among the `count` cases of its parametrised test."""
    count: int


@dataclass(frozen=True)
class Isolated:
    text: bytes
    holds_test: bool
    renumbered: bool = False
    """Whether the test's other cases were cut too."""


Edit = tuple[int, int, bytes]


def isolate(path: str, old: bytes, new: bytes, case: Case) -> Isolated:
    """Cuts a file's new tests down to one.

    Tests that Base already has stay, since every agent can read them. The caller must run the result.
    """
    if path.endswith(".py"):
        try:
            return _python(old, new, case)
        except (SyntaxError, ValueError):
            return Isolated(new, holds_test=False)
    blocks = [(start, end, _is_named(new[first:end], case.id)) for start, first, end in _blocks(new)]
    text = _edited(
        new, [(start, end, b"") for start, end, wanted in blocks if not wanted and new[start:end] not in old]
    )
    return Isolated(
        _blank_imports(text) if path.endswith(".go") else text, any(wanted for _, _, wanted in blocks)
    )


def _edited(text: bytes, edits: list[Edit]) -> bytes:
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def _python(old: bytes, new: bytes, case: Case) -> Isolated:
    tree, starts = ast.parse(new), [0, *accumulate(map(len, new.splitlines(keepends=True)))]
    *owners, name = re.split(r"::|\.", case.id.partition("[")[0])
    scopes: list[ast.Module | ast.ClassDef] = [
        tree,
        *(node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)),
    ]
    tests = [
        (getattr(scope, "name", ""), node)
        for scope in scopes
        for node in scope.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and node.name.startswith("test")
        and not any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
    namesakes = [(owner, node) for owner, node in tests if node.name == name]
    # Without one in the id's own class, the test is inherited.
    wanted = [node for owner, node in namesakes if owner in owners[-1:]] or [node for _, node in namesakes]
    edits: list[Edit] = []
    for _, node in tests:
        start, end = starts[[*node.decorator_list, node][0].lineno - 1], starts[node.end_lineno or 0]
        if node not in wanted and new[start:end] not in old:
            edits.append((start, end, new[start : start + node.col_offset] + b"pass\n"))
    cases = [edit for node in wanted for edit in _other_cases(node.decorator_list, case, new, starts)]
    return Isolated(_edited(new, edits + cases), bool(wanted), bool(cases))


def _other_cases(decorators: list[ast.expr], case: Case, text: bytes, starts: list[int]) -> Iterator[Edit]:
    """Yields edits that cut the other cases of one `parametrize` whose cases are written out in it."""

    def span(node: ast.expr) -> tuple[int, int]:
        return starts[node.lineno - 1] + node.col_offset, starts[(node.end_lineno or 0) - 1] + (
            node.end_col_offset or 0
        )

    calls = [d for d in decorators if isinstance(d, ast.Call) and ast.unparse(d.func).endswith("parametrize")]
    for call in calls if len(calls) == 1 and case.count > 1 else ():
        for listed in (*call.args[1:2], *(k.value for k in call.keywords if k.arg in ("argvalues", "ids"))):
            if isinstance(listed, ast.List | ast.Tuple) and len(listed.elts) == case.count:
                yield *span(listed), b"[%b]" % text[slice(*span(listed.elts[case.index]))]


def _blocks(text: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields where each test starts with its annotations, where it starts itself, and where it ends."""
    lines = io.BytesIO(text).readlines()
    starts, taken = [0, *accumulate(map(len, lines))], 0
    for first, line in enumerate(lines):
        if first < taken or not _OPENER.match(line):
            continue
        start = first
        while start > taken and _ATTACHED.match(lines[start - 1]):
            start -= 1
        taken = _last_line(lines, first) + 1
        yield starts[start], starts[first], starts[taken]


def _last_line(lines: list[bytes], first: int) -> int:
    """Strings can hold any bracket, so a closing line at the test's own indentation ends it too."""
    indent, depth = len(lines[first]) - len(lines[first].lstrip()), 0
    for number in range(first, len(lines)):
        line = lines[number].rstrip()
        depth += sum(map(line.count, (b"(", b"{", b"["))) - sum(map(line.count, (b")", b"}", b"]")))
        if line and len(line) - len(line.lstrip()) <= indent:
            balanced = depth <= 0 and re.search(rb"[};]\)?$", line)
            if balanced or re.fullmatch(rb"\s*[})]+(, \d+\))?;?", line):
                return number
    return len(lines) - 1


def _is_named(block: bytes, test_id: str) -> bool:
    if not (found := _NAME.match(block)):
        return False
    name = next(group for group in found.groups() if group is not None).decode(errors="replace")
    # A title can be a template.
    parts = re.split(r"%\w|\$\{.*?\}|\$\w+", name.replace("\\", ""))
    return bool(re.search(rf"(?<!\w){'.*'.join(map(re.escape, parts))}($|[/(\[])", test_id))


def _blank_imports(text: bytes) -> bytes:
    """Makes unused imports blank, because Go refuses them."""

    def blanked(line: re.Match[bytes]) -> bytes:
        name = (line[2] or line[3].removeprefix(b"go-")).strip()
        used = name == b"_" or re.search(rb"(?<![\w./])%b\.\w" % re.escape(name), text)
        return line[0] if used else line[1] + b"_ " + line[0][line[0].index(b'"') :]

    return _GO_IMPORT.sub(blanked, text)
