"""An export of a tracker's issues: GitHub's, GitLab's or Jira's, as JSON or CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from execcritic.errors import InputError
from execcritic.inputs.files import MAX_JSON_CHARS, Placed
from execcritic.inputs.rows import Raw, first
from execcritic.reading import read_rest
from execcritic.text import encodable

HEADER_LINES = 20

# What commits cite comes first: Jira's `Issue id` and the APIs' `id` are internal.
_KEYS = ("issuekey", "key", "number", "issuenumber", "iid", "issueiid", "issueid")
_TITLES = ("title", "summary")
_BODIES = ("body", "description")
_URLS = ("htmlurl", "weburl", "url")
_WRAPPERS = ("issues", "items", "data", "repository", "project", "nodes", "edges", "node")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_BLOCKS = ("paragraph", "heading", "codeBlock", "rule")
_BETWEEN = re.compile(r"[\s\ufeff]*")
_CURE = "Export the issues again as JSON or CSV, with each one's number or key, title and description."


@dataclass(frozen=True)
class TrackerIssue:
    key: str
    """As a commit cites it: #12, !12 for GitLab's merge requests, or ABC-12."""
    text: str
    url: str = ""
    is_change: bool = False
    """A pull or merge request, which describes a fix and not a fault."""


def read_tracker(sources: Iterable[Path]) -> dict[str, TrackerIssue]:
    """Reads each source, which is a file or a folder of them, since trackers export a page at a time."""
    tickets: dict[str, TrackerIssue] = {}
    for source in sources:
        paths = (
            sorted(p for p in source.iterdir() if p.suffix.lower() in _SUFFIXES)
            if source.is_dir()
            else [source]
        )
        placed = [one for path in paths for one in _rows(path)]
        if not placed:
            raise InputError(f"{source} holds no issues. {_CURE}")
        for place, row in placed:
            try:
                ticket = _ticket(row)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place}: {error}. {_CURE}") from None
            if tickets.setdefault(ticket.key, ticket).text != ticket.text:
                raise InputError(
                    f"{place}: {ticket.key} occurs twice, with other text. Give one export of one project."
                )
    return tickets


def _rows(path: Path) -> list[Placed]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            if (text := read_rest(file, MAX_JSON_CHARS)) is None:
                raise InputError(f"{path} is over {MAX_JSON_CHARS >> 30} GiB. Export it in parts.")
        if "\0" in text[:2]:
            raise UnicodeError
        if re.match(r"\s*(\{|\[\s*[\[{\]])", text):
            return [
                (f"{path}, issue {n}", row) for n, row in enumerate(_unwrapped(list(_values(text))), start=1)
            ]
        return list(_table(path, text))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Export it in parts.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as JSON or CSV in UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not whole JSON ({error}). {_CURE}") from None


def _values(text: str) -> Iterator[object]:
    """Parses JSON Lines, and pages that were written one after the other."""
    decoder, at = json.JSONDecoder(), 0
    while (gap := _BETWEEN.match(text, at)) and gap.end() < len(text):
        value, at = decoder.raw_decode(text, gap.end())
        yield value


def _unwrapped(value: object) -> Iterator[object]:
    if isinstance(value, list):
        yield from (row for entry in value for row in _unwrapped(entry))
    elif not isinstance(value, dict):
        yield value
    else:
        row = _named(value.items())
        inner = None if any(key in row for key in (*_TITLES, "fields")) else first(row, *_WRAPPERS)
        yield from [row] if inner is None else _unwrapped(inner)


def _table(path: Path, text: str) -> Iterator[Placed]:
    """Reads CSV. Its header is the first line that names a title column, under any delimiter."""
    csv.field_size_limit(MAX_JSON_CHARS)
    file = io.StringIO(text)
    for before, line in enumerate(islice(file, HEADER_LINES)):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(header) > 1 and any(_name(cell) in _TITLES for cell in header):
                yield from _records(path, file, header, delimiter, before + 1)
                return
    if text.strip():
        raise InputError(f"{path} is neither JSON nor a table with a Title or Summary column. {_CURE}")


def _records(
    path: Path, file: io.StringIO, header: list[str], delimiter: str, above: int
) -> Iterator[Placed]:
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"{path}:{above + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{place}: the row has more cells than the header. {_CURE}")
            if any(map(str.strip, cells)) and list(map(_name, cells)) != list(map(_name, header)):
                yield place, _named(zip(header, cells + [""] * len(header), strict=False))
    except csv.Error as error:
        raise InputError(f"{path}:{above + reader.line_num}: not CSV ({error}). {_CURE}") from None


def _name(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _named(pairs: Iterable[tuple[str, Any]]) -> Raw:
    """Lower-cases the keys. Where one repeats, as Jira's do for comments and labels, the first counts."""
    named: Raw = {}
    for key, value in pairs:
        named.setdefault(_name(key), (value.strip() or None) if isinstance(value, str) else value)
    return named


def _ticket(row: object) -> TrackerIssue:
    if not isinstance(row, dict):
        raise ValueError("an issue must be a JSON object")
    if isinstance(row.get("fields"), dict):
        row = {**_named(row["fields"].items()), **row}
    if not (title := first(row, *_TITLES)):
        raise ValueError("the issue has no title or summary")
    if not any(key in row for key in _BODIES):
        raise ValueError("the issue has no field for its body or description")
    url = str(first(row, *_URLS) or "")
    in_url = re.search(r"/(issues|work_items|browse|pulls?|merge_requests)/([\w-]+)/?$", url)
    cited = str((in_url[2] if in_url else None) or first(row, *_KEYS, "id") or "").upper()
    merge = "sourcebranch" in row or bool(in_url and in_url[1] == "merge_requests")
    if number := re.fullmatch(r"#?0*(\d+)(\.0+)?", cited):
        cited = f"{'!' if merge else '#'}{number[1]}"
    elif not re.fullmatch(r"[A-Z][A-Z0-9_]*-\d+", cited):
        raise ValueError(
            f"the issue needs a number such as 12 or a key such as ABC-12, and has {cited[:50]!r}"
        )
    pull = bool(row.get("pullrequest") or row.get("headrefname") or (in_url and in_url[1].startswith("pull")))
    text = f"{title}\n\n{_flat(first(row, *_BODIES))}".replace("\r\n", "\n").replace("\0", "").strip()
    return TrackerIssue(cited, encodable(text), url, merge or pull)


def _flat(node: object) -> str:
    """Returns a description's text. Jira Cloud gives it as a tree, in Atlassian Document Format."""
    if isinstance(node, list):
        return "".join(map(_flat, node))
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    kind, attributes = node.get("type"), node.get("attrs")
    own = first(attributes, "text", "url") if isinstance(attributes, dict) else None
    text = _flat(node.get("text") or node.get("content") or own)
    forms = {"hardBreak": "\n", "codeBlock": f"```\n{text}\n```", "listItem": f"- {text}"}
    return forms.get(str(kind), text) + ("\n\n" if kind in _BLOCKS else "")
