"""Builds each recipe once, in a sandbox with the network, into a cache keyed by content."""

import asyncio
import hashlib
import json
import os
import re
import shlex
import subprocess
import tarfile
from pathlib import Path

from filelock import AsyncFileLock
from google.protobuf import json_format

from execcritic import telemetry
from execcritic.errors import require_space
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import inference, sources
from execcritic_harness.environments.interpreters import find_interpreter
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox import files
from execcritic_harness.sandbox.interface import (
    EXCHANGE,
    REPO,
    VENV,
    Environment,
    Image,
    Interpreter,
    Job,
    Outcome,
    Sandbox,
)

LAYOUT = b"1"
"""Part of the cache key. It changes whenever the same recipe would build something different."""

_GIT_ENV = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "ExecCritic"), ("EMAIL", "base@invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}

# Build tools that take the version from git need a commit, unless an sdist's PKG-INFO tells them.
_BEFORE_INSTALL = "[ -e PKG-INFO ] || { git init -q -b main && git add -A && git commit -qm Base; }"

# Base is the project's files as the install left them. With old mtimes, any edit outdates the bytecode.
_SEAL = f"""set -e
rm -rf .git
git init -q -b main --template=
mkdir .git/info
echo '* -text -ident -filter -working-tree-encoding !eol !diff' > .git/info/attributes
git config core.checkStat minimal
git config gc.auto 0
git config user.name agent
git config user.email agent@invalid
find . -path ./.git -prune -o -exec touch -h -d 2000-01-01 {{}} +
git -c core.compression=1 update-index --add --remove -z --stdin < {EXCHANGE}/tracked
git commit -q --allow-empty -m Base
git ls-files -z --others --directory > {EXCHANGE}/leftovers
git rev-parse HEAD^{{tree}} > {EXCHANGE}/tree
python -m compileall -qq -j0 -x '/(tests|testing|docs|examples|[.]git)/' . >/dev/null 2>&1 || true
python -m compileall -qq -j0 {VENV}/lib >/dev/null 2>&1 || true
"""
_ALWAYS_IGNORED = (
    b"__pycache__/\n*.pyc\n.pytest_cache/\n.hypothesis/\n.mypy_cache/\n.ruff_cache/\n.coverage\n"
)


class Environments:
    def __init__(self, sandbox: Sandbox, settings: Settings) -> None:
        self._sandbox = sandbox
        self._settings = settings
        self._builds = asyncio.Semaphore(settings.sandbox.parallel)

    async def get(self, recipe: Recipe) -> Environment:
        key = hashlib.sha256(LAYOUT + recipe.SerializeToString(deterministic=True)).hexdigest()[:32]
        folder = self._settings.cache / "environments" / key
        if built := _load(folder):
            return built
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(folder.with_suffix(".lock")), self._builds:
            if built := _load(folder):
                return built
            with telemetry.span("build environment"):
                try:
                    return await self._build(recipe, folder)
                except Exception:
                    require_space(folder.parent)
                    raise
                finally:
                    if not _load(folder):
                        await asyncio.to_thread(files.remove, folder)

    async def _build(self, recipe: Recipe, folder: Path) -> Environment:
        require_space(folder)
        await asyncio.to_thread(files.remove, folder)
        repo, venv = folder / "repo", folder / "venv"
        venv.mkdir(parents=True)
        try:
            await asyncio.to_thread(sources.materialise, recipe, repo, self._settings)
        except (tarfile.TarError, subprocess.TimeoutExpired) as error:
            raise BuildError(f"cannot unpack or fetch Base: {error}") from None
        tracked = await asyncio.to_thread(_files, repo)
        full = inference.complete(recipe, repo)
        interpreter, full.python = await find_interpreter(full.python, self._settings)
        image = Image(repo, venv, interpreter)

        needs_pip = recipe.install and not any(re.match(r"pip\b(?!-)", name) for name in recipe.packages)
        python = shlex.quote(str(interpreter.executable))
        steps = [f"uv venv -q --no-project {'--seed' if needs_pip else ''} --python {python} {VENV}"]
        steps += [f"uv pip install -- {shlex.join(full.packages)}"] if full.packages else []
        script = "\n".join(["set -e", *steps, _BEFORE_INSTALL, full.install])
        await self._run(image, "the install", Job(script, self._settings.sandbox.build_seconds, _GIT_ENV))
        _require_editable(venv)

        seal = Job(_SEAL, 900, _GIT_ENV, files={"tracked": tracked}, fetch=("leftovers", "tree"))
        sealed = (await self._run(image, "committing Base", seal)).files
        leftovers = (
            re.sub(rb"([^\w/])", rb"\\\1", name) for name in sealed["leftovers"].split(b"\0") if name
        )
        with (repo / ".git/info/exclude").open("xb") as exclude:
            exclude.write(_ALWAYS_IGNORED + b"".join(b"/%s\n" % name for name in leftovers))
        built = Environment(image, full, sealed["tree"].decode().strip())
        _save(folder, built)
        return built

    async def _run(self, image: Image, what: str, job: Job) -> Outcome:
        outcome = await self._sandbox.build(image, job)
        if outcome.exit_code != 0:
            how = f"exceeded its {outcome.limit} limit" if outcome.limit else "failed"
            raise BuildError(
                f"{what} {how}. Correct the environment's `python`, `packages` or `install` "
                f"(--python and --install for `fix`). Its output ends:\n{outcome.output.strip()[-2000:]}"
            )
        return outcome


def _files(repo: Path) -> bytes:
    paths = (
        os.path.relpath(f"{folder}/{name}", repo)
        for folder, folders, names in os.walk(repo)
        for name in (*names, *(name for name in folders if os.path.islink(f"{folder}/{name}")))
        if name != ".git" and "__pycache__" not in folder
    )
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _require_editable(venv: Path) -> None:
    """Tests that import an installed copy would never see a patch."""
    for record in venv.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(files.read_plain(record, 1 << 16) or "{}")
        if origin.get("url", "").rstrip("/") == f"file://{REPO}" and not origin["dir_info"].get("editable"):
            raise BuildError("the install copies the project, so no patch would reach the tests. Use `-e .`.")


def _save(folder: Path, built: Environment) -> None:
    interpreter = [str(path) for path in vars(built.image.interpreter).values()]
    facts = {
        "recipe": json_format.MessageToDict(built.recipe),
        "tree": built.tree,
        "interpreter": interpreter,
    }
    (folder / "partial.json").write_text(json.dumps(facts))
    (folder / "partial.json").rename(folder / "ready.json")


def _load(folder: Path) -> Environment | None:
    if not (folder / "ready.json").exists():
        return None
    facts = json.loads((folder / "ready.json").read_text())
    image = Image(folder / "repo", folder / "venv", Interpreter(*map(Path, facts["interpreter"])))
    if not image.interpreter.executable.exists():
        return None
    return Environment(image, json_format.ParseDict(facts["recipe"], Recipe()), facts["tree"])
