"""A workspace's difference from Base.

Git runs in the sandbox, on Base's own repository and a private index, so nothing that an agent does
to the workspace's `.git` (commits, hooks, configuration) can hide a change or run outside.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from execcritic_harness.patches import MAX_PATCH_BYTES, without_litter
from execcritic_harness.sandbox.interface import (
    BASE_GIT,
    EXCHANGE,
    PRIVATE,
    REPO,
    Environment,
    Job,
    Layered,
    Outcome,
    SandboxError,
    Workspace,
)

GIT_SECONDS = 300
MAX_NAMED_PATHS = 200

_ENV = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/nonexistent",
    "TMPDIR": EXCHANGE,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_DIR": BASE_GIT,
    "GIT_WORK_TREE": REPO,
    "GIT_INDEX_FILE": f"{PRIVATE}/index",
    "GIT_OBJECT_DIRECTORY": f"{PRIVATE}/objects",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{BASE_GIT}/objects",
}
_START = f"[ -e {PRIVATE}/index ] || {{ mkdir {PRIVATE}/objects && cp -p {BASE_GIT}/index {PRIVATE}; }}\n"
_DIFF = "git diff-tree -r -p --binary --no-renames"
_APPLY = "git apply --whitespace=nowarn"
_WRITE_TREE = f"git write-tree > {EXCHANGE}/tree && read -r tree < {EXCHANGE}/tree"
# Listing the new files first keeps git out of nested repositories, whose configuration it would obey.
_RECORD = f"""
git ls-files -z --others --exclude-standard -- "$@" > {EXCHANGE}/new
if [ $# = 0 ]; then git add -u; else git ls-files -z -- "$@" | xargs -0r git add -u --; fi || exit
if [ -s {EXCHANGE}/new ]; then
  {{ grep -zv '/$' {EXCHANGE}/new || true; }} | git update-index --add --replace -z --stdin || exit
fi
{_WRITE_TREE}"""
_FUZZY = "patch --batch --forward --fuzz=5 -p1 --no-backup-if-mismatch -r - -i"


class PatchError(Exception):
    """The patch, or what is in the workspace, is at fault."""


@dataclass(frozen=True)
class Supplied:
    patch: bytes
    """Written anew by git, so that it applies to Base exactly."""
    fuzzed: bool


class Checkout:
    def __init__(self, environment: Environment, workspace: Workspace) -> None:
        self.environment = environment
        self.workspace = workspace
        self._tree = environment.tree
        self._fingerprint = ""
        self._whole = b""
        """From Base to that tree. Empty if it is too large to fetch."""
        self._named: set[str] | None = set()
        """The only paths at which the index can differ from Base. None if that is not known."""

    async def apply(self, patches: Sequence[bytes], reverse: bool = False) -> None:
        """Applies patches that git wrote, in order."""
        named = {str(index): patch for index, patch in enumerate(patches) if patch}
        if named:
            # Refreshing the index looks at every file, and is needed only where the files' times have moved.
            commands = (f"{_APPLY} {'-R' * reverse} --index {EXCHANGE}/{name}" for name in named)
            steps = (f"{{ {c} 2>/dev/null || {{ git update-index -q --refresh; {c}; }}; }}" for c in commands)
            script = f"{' && '.join(steps)} && {_WRITE_TREE} && {self._diff_whole}"
            found = (await self._git(script, named, "tree", "whole")).files
            self._tree, self._whole = found["tree"].decode().strip(), found.get("whole", b"")
            await self._touched()

    async def apply_supplied(self, patch: bytes, reverse: bool = False) -> Supplied:
        """Applies anyone's patch to a fresh Base, with fuzz if need be, as SWE-bench's harness does."""
        if not patch.strip():
            return Supplied(b"", fuzzed=False)
        whole, fuzzed = patch if patch.endswith(b"\n") else patch + b"\n", False
        try:
            await self.apply([whole], reverse)
        except PatchError:
            if reverse:
                raise
            tidy = without_litter(whole, self.environment.image.repo) or whole
            script = f"{_APPLY} {EXCHANGE}/patch 2>/dev/null || {_FUZZY} {EXCHANGE}/patch"
            await self._git(script, {"patch": tidy})
            await self.record()
            fuzzed = True
        return Supplied(await self.patch(), fuzzed)

    async def record(self) -> bytes:
        """Takes in the workspace as it is now, and returns what changed since the last time."""
        fingerprint = await self.workspace.fingerprint()
        if fingerprint == self._fingerprint:
            return b""
        if (named := await self._touched()) == set():
            self._fingerprint = fingerprint
            return b""
        script = f"set -- {shlex.join(sorted(named or ()))}{_RECORD} && {self._diff_whole}"
        change = "whole" if self._tree == self.environment.tree else "change"
        if change != "whole":
            script += f" && {_DIFF} {self._tree} $tree > {EXCHANGE}/change"
        found = (await self._git(script, {}, *(wanted := {"tree", "whole", change}))).files
        if found.keys() != wanted or len(found["whole"]) > MAX_PATCH_BYTES:
            raise PatchError(f"the difference from Base is larger than {MAX_PATCH_BYTES >> 20} MiB")
        self._tree, self._fingerprint = found["tree"].decode().strip(), fingerprint
        self._whole = found["whole"]
        return found[change]

    @property
    def _diff_whole(self) -> str:
        return f"{_DIFF} {self.environment.tree} $tree > {EXCHANGE}/whole"

    async def _touched(self) -> set[str] | None:
        """Where git must look. None for everywhere."""
        if self._named is not None:
            now = await self.workspace.touched() if isinstance(self.workspace, Layered) else None
            self._named |= now or set()
            if now is None or len(self._named) > MAX_NAMED_PATHS or _reach_further(self._named):
                self._named = None
        return self._named

    async def patch(self) -> bytes:
        """From Base to what was last applied or recorded."""
        if self._tree == self.environment.tree:
            return b""
        if len(self._whole) not in range(1, MAX_PATCH_BYTES + 1):
            raise PatchError(f"the difference from Base is larger than {MAX_PATCH_BYTES >> 20} MiB")
        return self._whole

    async def versions(self, path: str) -> tuple[bytes | None, bytes | None]:
        """A file's bytes in Base and now: empty where it is absent, None where it is too large."""
        script = "; ".join(
            f"git cat-file blob {shlex.quote(f'{tree}:{path}')} > {EXCHANGE}/{name}"
            for name, tree in (("before", self.environment.tree), ("after", self._tree))
        )
        found = (await self._git(f"{script}; true", {}, "before", "after")).files
        return found.get("before"), found.get("after")

    async def write(self, files: Mapping[str, bytes]) -> None:
        """Replaces the content of files that exist."""
        if files:
            copies = (f"cat {EXCHANGE}/{n} > {shlex.quote(f'./{path}')}" for n, path in enumerate(files))
            given = {str(n): content for n, content in enumerate(files.values())}
            await self.workspace.run(Job("\n".join(copies), GIT_SECONDS, files=given))

    async def _git(self, script: str, files: Mapping[str, bytes], *fetch: str) -> Outcome:
        outcome = await self.workspace.run(
            Job(_START + script, GIT_SECONDS, _ENV, files, fetch, trusted=True)
        )
        if outcome.exit_code in (126, 127):
            raise SandboxError(f"git or patch cannot run in the sandbox: {outcome.output[-300:]}")
        if outcome.exit_code != 0:
            said = outcome.output.replace(f"{EXCHANGE}/", "").strip()[-1000:]
            raise PatchError(f"it exceeds the {outcome.limit} limit" if outcome.limit else said)
        return outcome


def _reach_further(named: set[str]) -> bool:
    """Whether one of these changes what git makes of other files, or has been both a file and a folder."""
    return any(
        {".git", ".gitignore"} & set(path.parts) or named & set(map(str, path.parents))
        for path in map(PurePosixPath, named)
    )
