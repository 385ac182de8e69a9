"""The issue that `fix` works on: from a file, standard input or GitHub."""

import os
import re
import sys
from dataclasses import dataclass

from execcritic.errors import InputError
from execcritic.inputs.tasks import MAX_ISSUE_CHARS

TITLE_CHARS = 72


@dataclass(frozen=True)
class Issue:
    text: str
    url: str = ""

    @property
    def title(self) -> str:
        """Returns its first line of words, without a heading's marks."""
        lines = (" ".join(re.sub(r"^\s*(#+ |title:)", "", line).split()) for line in self.text.splitlines())
        title = "".join(filter(str.isprintable, next((line for line in lines if re.search(r"\w", line)), "")))
        return title if len(title) <= TITLE_CHARS else f"{title[: TITLE_CHARS - 3]}..."


def read_issue(source: str) -> Issue:
    """Reads an issue from `source`, which is a path, `-` or a URL."""
    if re.match(r"\s*https?://", source, re.IGNORECASE):
        from execcritic.inputs.github import fetch_issue

        text, url = fetch_issue(source.strip(), os.environ)
    else:
        text, url = _read(source), ""
    if not text.strip() or len(text) > MAX_ISSUE_CHARS or "\0" in text:
        name = url or ("standard input" if source == "-" else source)
        raise InputError(
            f"{name} must describe the issue in UTF-8 text, in at most {MAX_ISSUE_CHARS:,} characters."
        )
    return Issue(text.strip(), url)


def _read(path: str) -> str:
    try:
        with open(
            sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig", closefd=path != "-"
        ) as file:
            return file.read(MAX_ISSUE_CHARS + 1)
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}. --issue takes a file's path, - or a GitHub issue's URL."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
