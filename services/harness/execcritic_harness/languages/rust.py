"""Rust keeps unit tests inside source files, so a file is split by its syntax.

An item that is compiled only for tests belongs to the tests, and every other item to the source. Each
role may change only its own items, and their two versions of one file are joined item by item.
"""

import re
from collections import Counter
from dataclasses import dataclass

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

_RUST = Language(tree_sitter_rust.language())
_FOR_TESTS = re.compile(
    rb"#\[(cfg\((test|all\(([^()]*,)?test[,)].*)\)|(\w+::)*(test|rstest|test_case)(\(.*)?)\]", re.DOTALL
)
_SCOPES = ("mod_item", "impl_item", "trait_item")
_ATTACHED = ("attribute_item", "line_comment", "block_comment")
_MAX_DEPTH = 50


@dataclass(frozen=True)
class _Item:
    key: tuple[bytes, int]
    """Its heading, and how many before it have the same."""
    start: int
    end: int
    is_test: bool
    body: Node | None


def tests_of(file: bytes) -> list[bytes]:
    return [file[start:end] for start, end in _test_spans(file, _parse(file), 0)]


def source_of(file: bytes) -> list[bytes]:
    """Returns a file's lines that are neither tests nor blank."""
    edges = [0, *(edge for span in _test_spans(file, _parse(file), 0) for edge in span), len(file)]
    kept = b"".join(file[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return [line.strip() for line in kept.splitlines() if line.strip()]


def join(source: bytes, tests: bytes) -> bytes:
    """Returns the first version's source with the second version's tests."""
    pieces, position = [], 0
    for start, end, text in sorted(
        _edits(source, _parse(source), tests, _parse(tests), 0), key=lambda e: e[:2]
    ):
        pieces += [source[position:start], text]
        position = end
    return b"".join([*pieces, source[position:]])


def _parse(file: bytes) -> Node:
    return Parser(_RUST).parse(file).root_node


def _items(file: bytes, scope: Node | None, depth: int) -> list[_Item]:
    items: list[_Item] = []
    attached: list[Node] = []
    seen = Counter[bytes]()
    for node in scope.named_children if scope else ():
        if node.type in _ATTACHED:
            # A comment on the line where the last item ends is that item's.
            if (
                attached
                or not items
                or b"\n" in file[items[-1].end : node.start_byte]
                or node.type == _ATTACHED[0]
            ):
                attached.append(node)
            continue
        marks = (b"".join(file[a.start_byte : a.end_byte].split()) for a in attached)
        is_test = any(map(_FOR_TESTS.fullmatch, marks))
        body, name = node.child_by_field_name("body"), node.child_by_field_name("name")
        end = name.end_byte if name else body.start_byte if body else node.end_byte
        heading = b"test " * is_test + b" ".join(file[node.start_byte : end].split())
        inner = body if node.type in _SCOPES and depth < _MAX_DEPTH else None
        items.append(
            _Item((heading, seen[heading]), [*attached, node][0].start_byte, node.end_byte, is_test, inner)
        )
        seen[heading] += 1
        attached = []
    return items


def _test_spans(file: bytes, scope: Node | None, depth: int) -> list[tuple[int, int]]:
    return [
        span
        for item in _items(file, scope, depth)
        for span in ([(item.start, item.end)] if item.is_test else _test_spans(file, item.body, depth + 1))
    ]


def _edits(
    source: bytes, scope: Node, tests: bytes, other: Node | None, depth: int
) -> list[tuple[int, int, bytes]]:
    ours = {item.key: item for item in _items(source, scope, depth)}
    theirs = {item.key: item for item in _items(tests, other, depth)}
    edits = []
    for key, item in ours.items():
        twin = theirs.get(key)
        if item.is_test:
            edits.append((item.start, item.end, tests[twin.start : twin.end] if twin else b""))
        elif item.body:
            edits += _edits(source, item.body, tests, twin.body if twin else None, depth + 1)
    # A new test item goes before the next item that both have, because macros are scoped by order.
    place, new = scope.end_byte - 1 if depth else len(source), []
    for key, item in reversed(theirs.items()):
        if key in ours:
            place = ours[key].start
        elif item.is_test:
            new.append((place, place, b"\n" + tests[item.start : item.end] + b"\n"))
    return edits + new[::-1]
