"""Applies a patch that anyone may have written, in whatever way it was taken."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from execcritic.git.patches import FilePatch, split_files
from execcritic_harness.execution.checkout import APPLY, Checkout, PatchError
from execcritic_harness.sandbox.interface import EXCHANGE

MAX_HUNKS = 5000

_FUZZY = "patch --batch --forward --fuzz=5 --no-backup-if-mismatch -r -"
# Hunks go from the last to the first, so that none moves another. Each outcome is a letter in `notes`.
_PLACE = f"""io={EXCHANGE}; : > $io/notes
place() {{
  part=$1; shift
  {APPLY} -p$strip $io/$part 2>/dev/null && return
  for piece; do
    if {APPLY} -p$strip $io/$piece 2>/dev/null; then :
    elif {APPLY} -p$strip -R --check $io/$piece 2>/dev/null; then echo "had $part" >> $io/notes
    elif {_FUZZY} -p$strip -i $io/$piece > $io/said 2>&1; then echo "fuzzed $part" >> $io/notes
    else return 1
    fi
  done
}}
"""


@dataclass(frozen=True)
class Supplied:
    patch: bytes
    """Written anew by git, so that it applies to Base exactly."""
    fuzzed: bool = False
    skipped: Sequence[str] = ()
    """Files with hunks that Base already has, or that do not apply and could be spared."""


async def apply_supplied(
    checkout: Checkout, patch: bytes, reverse: bool = False, spare: Callable[[str], bool] = lambda path: False
) -> Supplied:
    """Applies a patch to a fresh Base, with fuzz if need be, as SWE-bench's harness does.

    `spare` says of a file whether the patch can be graded without it. Raises PatchError.
    """
    if not patch.strip():
        return Supplied(b"")
    whole, base = patch if patch.endswith(b"\n") else patch + b"\n", checkout.environment.image.repo
    parts = list(split_files(whole))
    strip = int(not _lacks_prefixes(parts, base))
    if strip or reverse:
        try:
            await checkout.apply([whole], reverse)
            return Supplied(await checkout.patch())
        except PatchError:
            if reverse or not parts:
                raise
    wanted = [part for part in parts if not _is_artifact(part, strip, base)] or parts
    script, files = [f"strip={strip}", _PLACE], dict[str, bytes]()
    for number, part in enumerate(wanted):
        pieces = {f"{number}.{n}": piece for n, piece in enumerate(part.pieces())}
        files |= {str(number): part.head + part.body, **pieces}
        otherwise = (
            f'echo "spared {number}" >> $io/notes' if spare(part.path(strip)) else "{ cat $io/said; exit 1; }"
        )
        script.append(f"place {number} {' '.join(pieces)} || {otherwise}")
    if len(files) - len(wanted) > MAX_HUNKS:
        raise PatchError(f"it does not apply exactly, and has over {MAX_HUNKS:,} hunks")
    notes = (await checkout.git("\n".join(script), files, "notes")).files["notes"].decode().splitlines()
    await checkout.record(forced=[part.path(strip) for part in wanted])
    noted = [(word, wanted[int(number)].path(strip)) for word, number in map(str.split, notes)]
    skipped = [path for word, path in noted if word != "fuzzed"]
    skipped += [part.path(strip) for part in parts if _is_artifact(part, strip, base)]
    if not (applied := await checkout.patch()):
        raise PatchError("none of it changes Base")
    return Supplied(applied, any(word == "fuzzed" for word, _ in noted), [*dict.fromkeys(skipped)])


def _is_artifact(part: FilePatch, strip: int, base: Path) -> bool:
    """Says whether it only mentions a binary file, or adds one that Base has, as a build's diff does."""
    return part.lacks_content or (part.creates and os.path.lexists(base / part.path(strip).lstrip("/")))


def _lacks_prefixes(parts: Sequence[FilePatch], base: Path) -> bool:
    """Says whether its paths count from the repository's root, as with `git diff --no-prefix`."""
    if any(part.head.startswith((b"diff --git a/", b'diff --git "a/')) for part in parts):
        return False
    tops = {name.removeprefix("./").partition("/")[0] for part in parts for name in part.names}
    same = any(re.match(rb"diff --git (.+) \1\r?\n", part.head) for part in parts)
    return same or any(top and os.path.lexists(base / top) for top in tops - {"a", "b", ".."})
