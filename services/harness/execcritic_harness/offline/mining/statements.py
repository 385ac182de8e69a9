"""A commit's issue text: the tickets that it cites, or else its own message."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from execcritic.inputs.tasks import MAX_ISSUE_CHARS
from execcritic.inputs.tracker import TrackerIssue
from execcritic.text import clip
from execcritic_harness.offline.mining.history import Commit

FROM_COMMIT = (
    "(This text is a commit message, not a bug report. The change that it describes is not made yet.)"
)

_CITATION = re.compile(
    r"(?P<closes>\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)):? +(?:issues? +)?)?"
    r"(?:(?P<url>https?://\S{1,500}?/(?:issues|work_items|browse|pull)/(?P<tail>(?:\w+-)?\d+))"
    r"|(?<![\w/&.-])(?P<project>[\w.-]{1,100}(?:/[\w.-]{1,100}){1,9})?(?P<number>[#!]\d+)"
    r"|(?<![\w-])(?P<key>[a-z]\w{0,30}-\d+))(?![a-z0-9])",
    re.IGNORECASE,
)
_TRAILER = re.compile(r"(?im)^([a-z-]+-by|change-id):.*\n?")


def statement(
    commit: Commit, merged: Sequence[Commit], tickets: Mapping[str, TrackerIssue]
) -> dict[str, Any]:
    """Returns the keys of a task's row that hold its issue, and say where that came from."""
    messages = [commit.message, *(one.message for one in merged)]
    cited = list(_cited("\n".join(messages), tickets))
    cited += [
        link for ticket, _ in cited if ticket.is_change for link in _cited(ticket.text, tickets) if link[1]
    ]
    issues = [(ticket, closes) for ticket, closes in cited if not ticket.is_change]
    closed = list(dict.fromkeys(ticket for ticket, closes in issues if closes))
    if chosen := closed or [ticket for ticket, _ in issues[:1]]:
        return {
            "problem_statement": clip("\n\n".join(ticket.text for ticket in chosen), MAX_ISSUE_CHARS),
            "issue_source": "tracker",
            "issues": [ticket.key for ticket in chosen],
            "issue_link": "closes" if closed else "mentions",
        }
    if merged and commit.message.startswith("Merge "):
        messages[0] = commit.message.partition("\n")[2]
    texts = dict.fromkeys(_TRAILER.sub("", message).strip() for message in messages)
    if not any(texts):
        return {}
    text = "\n\n".join([*filter(None, texts), FROM_COMMIT])
    return {"problem_statement": clip(text, MAX_ISSUE_CHARS), "issue_source": "commit_message"}


def _cited(text: str, tickets: Mapping[str, TrackerIssue]) -> Iterator[tuple[TrackerIssue, bool]]:
    """Yields each ticket that a text cites, and whether it claims to close it."""
    closes, end = False, 0
    for match in _CITATION.finditer(text):
        listed = re.fullmatch(r" *(,|,? *and)? *", text[end : match.start()])
        closes, end = bool(match["closes"] or (closes and listed)), match.end()
        key = (match["number"] or match["key"] or match["tail"]).upper()
        ticket = tickets.get(key) or tickets.get(f"#{key.removeprefix('GH-')}")
        if ticket and _same_project(match, ticket):
            yield ticket, closes


def _same_project(match: re.Match[str], ticket: TrackerIssue) -> bool:
    """Says whether a citation means this ticket, and not another project's of the same number."""
    if ticket.key[0] not in "#!":
        return True
    named = match["project"] or (match["url"] and "/".join(match["url"].replace("/-/", "/").split("/")[3:-2]))
    return not named or f"/{named.lower()}/" in ticket.url.lower()
