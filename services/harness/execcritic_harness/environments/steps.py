"""The jobs that make a Base, the same under every back end: installing, updating and sealing it."""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from execcritic.files import write_whole
from execcritic.text import uncoloured
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.builds.survey import ping, survey
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.sources import BuildError, InstallError, tag_of
from execcritic_harness.environments.updates import DependencyUpdate, UninstallableError
from execcritic_harness.sandbox import online
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, VENV, Outcome, SandboxJob

RunJob = Callable[[SandboxJob], Awaitable[Outcome]]

SEAL_SECONDS = 900
FAILED_BUILDS = "failed-builds"
LOGS_KEPT = 100

_TAIL_CHARS = 2000
_ERROR = re.compile(r"(?m)^[^\n]{0,200}?(?:\berror:|\bERROR\b|\bERR!|[a-z](?:Error|Exception)\b).*")

_GIT_ENV = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "ExecCritic"), ("EMAIL", "base@invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}

# With old mtimes, what is built stays fresh and any edit outdates it.
_BACKDATE = f"xargs -0r touch -ch -d 2000-01-01 -- < {EXCHANGE}/tracked"
# Build tools that take the version from git need a commit, unless an sdist's PKG-INFO tells them.
_COMMIT = "[ -e PKG-INFO ] || [ -e .git ] || { git init -q && git add -A && git commit -qm Base; }"
# Tests that import an installed copy would never see a patch.
_REQUIRE_EDITABLE = f"""
for origin in {VENV}/lib/*/site-packages/*.dist-info/direct_url.json; do
  if grep -qsE '"file://{REPO}/?"' "$origin" && ! grep -qE '"editable": ?true' "$origin"; then
    echo 'The install copies the project, so no patch would reach the tests. Use `-e .`.'; exit 1
  fi
done"""

# Base is the project's files as the install left them. What else is there is ignored.
_SEAL = rf"""set -e
cd {REPO}
tag=$(git describe --tags --abbrev=0 2>/dev/null || true)
find . -name .git -prune -exec rm -rf {{}} +
git init -q --template=
git symbolic-ref HEAD refs/heads/main
mkdir .git/info
echo '* -text -ident -filter -working-tree-encoding !eol !diff' > .git/info/attributes
git config core.checkStat minimal
git config gc.auto 0
git config user.name agent
git config user.email agent@invalid
{_BACKDATE}
git -c core.compression=1 update-index --add --remove -z --stdin < {EXCHANGE}/tracked
git commit -q --allow-empty -m Base
git ls-files -z --others --directory | LC_ALL=C sed -z 's|[][*?\\ ]|\\&|g; s|^|/|' |
  tr '\0' '\n' > .git/info/exclude
git ls-files -z --others --directory -x __pycache__ -x node_modules -x '.*' -x '*-info' |
  head -zn 200 > {EXCHANGE}/products
printf '%s\n' __pycache__/ '*.pyc' .pytest_cache/ .hypothesis/ .mypy_cache/ .ruff_cache/ .coverage \
  .phpunit.result.cache .phpunit.cache/ .tap/ .nyc_output/ >> .git/info/exclude
# pytest would load these in place of the tests that we rewrite.
find . \( -name '*-pytest-*.pyc' -o -name '*-PYTEST.pyc' \) -delete
stored=$(git cat-file --batch-all-objects --batch-check | wc -l)
echo "$(git rev-parse HEAD^{{tree}}) $((stored - $(git rev-list --objects HEAD | wc -l)))" > {EXCHANGE}/facts
# Some projects take their version from the last tag.
[ -z "$tag" ] || git tag -am Base -- "$tag"
not_source='^[.]/testing/|/(tests|docs|examples|node_modules|[.]git)/'
python -m compileall -qq -j0 -x "$not_source" . &>/dev/null || true
python -m compileall -qq -j0 {VENV}/lib &>/dev/null || true
# pytest keeps bytecode of its own for plugins, and no test run may write it.
(cd "$(mktemp -d)" && timeout 60 python -m pytest --collect-only -p no:cacheprovider) &>/dev/null || true
"""


def tracked_files(repo: Path) -> bytes:
    paths = (
        os.path.relpath(f"{folder}/{name}", repo)
        for folder, folders, names in os.walk(repo)
        for name in (*names, *(name for name in folders if os.path.islink(f"{folder}/{name}")))
        if name != ".git" and "__pycache__" not in folder
    )
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def make_venv(given: Recipe, python: str) -> str:
    needs_pip = given.install and not any(re.match(r"pip\b(?!-)", name) for name in given.packages)
    options = "-q --no-project --allow-existing" + " --seed" * bool(needs_pip)
    steps = [f"uv venv {options} --python {shlex.quote(python)} {VENV}"]
    steps += [f"uv pip install -- {shlex.join(given.packages)}"] if given.packages else []
    return "\n".join(steps)


async def make_base(
    run: RunJob,
    request: BuildRequest,
    draft: Environment,
    script: str,
    tracked: bytes,
    env: Mapping[str, str],
) -> Environment:
    """Runs the install, commits Base, and fills in `draft`. An update can raise UninstallableError."""
    update, seconds = request.update, request.settings.sandbox.build_seconds

    async def in_base(job: SandboxJob) -> Outcome:
        return await run(replace(job, env={**_GIT_ENV, **env}, files={**job.files, "tracked": tracked}))

    steps = ["set -e", f"cd {REPO}", _BACKDATE, _COMMIT]
    if tag := tag_of(request.repo):
        steps.append(f"[ ! -e .git ] || git tag -fam Base -- {shlex.quote(tag)}")
    steps += [f"(\n{script or ':'}\n)", _REQUIRE_EDITABLE]
    request.report("installing")
    log = request.settings.cache / FAILED_BUILDS / f"{request.folder.name}.log"
    await succeed(in_base, "the install", SandboxJob("\n".join(steps), seconds), log)
    request.report("surveying what was installed")
    built = await survey(in_base, draft, seconds)
    if update:
        request.report("installing a patch's dependencies")
        await _update(in_base, built, update, seconds)
    request.report("committing Base")
    sealed = await succeed(
        in_base, "committing Base", SandboxJob(_SEAL, SEAL_SECONDS, fetch=("facts", "products"))
    )
    tree, strays = sealed.files["facts"].decode().split()
    if int(strays):
        raise BuildError(
            f"Base holds {strays} git objects that are not its own. Check the image's git settings."
        )
    products = sealed.files["products"].decode(errors="replace").split("\0")[:-1]
    return replace(built, tree=tree, products=products)


async def _update(run: RunJob, built: Environment, update: DependencyUpdate, seconds: int) -> None:
    """Installs a patch's dependencies. A failure is the patch's, unless the index has stopped answering."""
    outcome = await run(SandboxJob(f"set -e; cd {REPO}\n{update.script}", seconds, files=update.files))
    if outcome.exit_code != 0:
        if update.online and (await run(SandboxJob(ping(built), seconds))).exit_code != 0:
            raise BuildError("the package index does not answer. Check the network, and run it again.")
        said = f"It exceeded the {outcome.limit} limit." if outcome.limit else online.redact(outcome.output)
        raise UninstallableError(said.strip()[-2000:])


async def succeed(run: RunJob, what: str, job: SandboxJob, log: Path | None = None) -> Outcome:
    """Runs a step of a build. If it fails, raises BuildError, and keeps its output in `log`."""
    outcome = await run(job)
    if outcome.exit_code == 0:
        return outcome
    how = f"exceeded its {outcome.limit} limit" if outcome.limit else "failed"
    said = uncoloured(online.redact(outcome.output)).strip()
    parts = [f"{what} {how}. Correct the task's `environment` (--python and --install for `fix`)."]
    if len(said) > _TAIL_CHARS:
        parts += [f"Its first error is: {line[:300]}" for line in _ERROR.findall(said[:-_TAIL_CHARS])[:1]]
        if log:
            await asyncio.to_thread(_keep, log, said)
            parts.append(f"Its whole output is in {log}, on the harness's machine.")
    # Only the install keeps a log. Another would meet the same limit.
    message = "\n".join([*parts, f"Its output ends:\n{said[-_TAIL_CHARS:]}"])
    if log and not outcome.limit:
        raise InstallError(message, next(iter(_ERROR.findall(said)), said[-300:])[:300])
    raise BuildError(message)


def _keep(log: Path, text: str) -> None:
    log.parent.mkdir(exist_ok=True)
    write_whole(log, text.encode(errors="replace"))
    with contextlib.suppress(FileNotFoundError):
        for old in sorted(log.parent.glob("*.log"), key=os.path.getmtime)[:-LOGS_KEPT]:
            old.unlink()
