"""Makes Base in a container or a pod: of the task's own image, or of a language's stock one."""

import asyncio
import io
import os
import shlex
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Protocol

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from execcritic import tools
from execcritic.service.rpc import MAX_BASE_BYTES
from execcritic.v1.tasks_pb2 import ContainerImage
from execcritic_harness.environments import inference, sources, steps
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox import online
from execcritic_harness.sandbox.containers import TRUSTED_GID, RegistryImage, archive
from execcritic_harness.sandbox.interface import (
    BASE_GIT,
    CACHES,
    ENV,
    EXCHANGE,
    HOME,
    PRIVATE,
    REPO,
    UID,
    VENV,
    Outcome,
    SandboxJob,
)

UV = "/opt/bin/uv"

_PYTHONS = ("3.13", "3.12", "3.11", "3.10", "3.9", "3.8", "3.14")
_VOLATILE = ("HOME", "HOSTNAME", "OLDPWD", "PWD", "SHLVL", "USER", "_")
_ANY_OWNER = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}

_REQUIRE = f"""
add() {{
  if command -v apk >/dev/null; then apk add -q $1
  else apt-get update -qq && apt-get install -qqy $1; fi || exit
  hash -r
}}
for name in git patch; do command -v $name >/dev/null || add $name; done
# BusyBox's tools lack GNU's options.
for pair in cp:coreutils find:findutils grep:grep sed:sed tar:tar; do
  case $(readlink -f "$(command -v ${{pair%:*}})") in */busybox) add ${{pair#*:}} ;; esac
done
mkdir -p {CACHES}"""

_RELOCATE = f"""
[ -n "$workdir" ] || {{ [ -d {REPO} ] && workdir={REPO}; }} || workdir=$image_workdir
if [ "$(readlink -f "$workdir")" != {REPO} ]; then
  [ ! -L {REPO} ] || rm {REPO}
  mv -T "$workdir" {REPO}
  ln -s {REPO} "$workdir"
fi
"""

# SWE-bench's images, and those made in their way, keep the project's Python in this conda environment.
_ADOPT = f"""set -e
for conda in /opt/miniconda3 /opt/conda; do
  if [ -d $conda/envs/testbed ]; then set +e; . $conda/bin/activate testbed; set -e; break; fi
done
cd {REPO}
if [ -n "$revision" ]; then
  git cat-file -e "$revision^{{commit}}" 2>&- || {{ git fetch -q origin "$revision"; revision=FETCH_HEAD; }}
  git checkout -qf --detach "$revision"
  # SWE-smith's branches end by deleting the tests that grade them.
  [ "$(git log -1 --format=%s)" != "Remove F2P Tests" ] || git checkout -qf HEAD~1
fi
rm -rf -- $remove
set +e; eval "$prepare"; set -e +u; cd {REPO}
# Only root could write where these point.
unset PYTHONPYCACHEPREFIX
for name in XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME; do
  case "${{!name:-/root}}/" in /root/* | {REPO}/*) continue ;; esac
  if [ -d "${{!name}}" ]; then cp -aH "${{!name}}" {CACHES}/$name; else mkdir {CACHES}/$name; fi
  export $name={CACHES}/$name
done
env -0 > {EXCHANGE}/env
# A submodule that was never checked out is listed as itself, and is no file.
set -o pipefail
git ls-files -zs --recurse-submodules | sed -z '/^160000 /d; s/^[^\\t]*\\t//' > {EXCHANGE}/tracked
tar -cf {EXCHANGE}/base.tar --null --no-recursion --ignore-failed-read -T {EXCHANGE}/tracked
"""

# Toolchains keep their caches in root's home, so that becomes the agent's.
HAND_OVER = f"""set -e
cp -a {REPO}/.git {BASE_GIT}
chown -R 0:0 {BASE_GIT}
chmod -R a+rX,go-w {BASE_GIT}
install -d -m 770 -g {TRUSTED_GID} {PRIVATE}
mkdir -p /root /home
rm -rf {HOME} /run/certificates {EXCHANGE}/*
ln -s /root {HOME}
chown -hR {UID}:{UID} {REPO} {CACHES} /root
# Java takes its home from here, and not from HOME.
sed -E 's|^([^:]*:[^:]*:{UID}:[^:]*:[^:]*:)[^:]*|\\1{HOME}|' /etc/passwd > {EXCHANGE}/passwd
cat {EXCHANGE}/passwd > /etc/passwd; rm {EXCHANGE}/passwd
grep -q ':x:{UID}:' /etc/passwd || echo 'agent:x:{UID}:{UID}::{HOME}:/bin/bash' >> /etc/passwd
"""


class BuildContext(Protocol):
    """Where a build runs: as root, with the network and the image's own variables."""

    async def run(self, job: SandboxJob) -> Outcome: ...

    async def put(self, tar: IO[bytes]) -> None:
        """Unpacks a tar at the root."""

    async def get(self, path: str, into: IO[bytes], limit: int) -> bool:
        """Writes a tar of the path. False if it is absent or over the limit."""


async def choose_image(request: BuildRequest) -> str:
    """Returns the container image to build on. Base is fetched first if its language must decide."""
    if request.recipe.image.name:
        return request.recipe.image.name
    await asyncio.to_thread(sources.materialise, request.recipe, request.repo, request.settings)
    return request.settings.sandbox.base_image or _stock(request)


def relocation(image: ContainerImage, image_workdir: str) -> str:
    """Returns a script that puts the image's repository at REPO. Running it twice does no harm."""
    given = f"workdir={shlex.quote(image.workdir)} image_workdir={shlex.quote(image_workdir)}"
    return f"set -e; {given}{_RELOCATE}" if image.name else ""


async def provision(
    context: BuildContext, request: BuildRequest, image: RegistryImage, image_workdir: str
) -> Environment:
    """Installs and commits Base in a container of `image`, which is then ready for HAND_OVER."""
    recipe, repo, seconds = request.recipe, request.repo, request.settings.sandbox.build_seconds
    await context.put(io.BytesIO(archive(await asyncio.to_thread(_read, online.certificates()), owner=0)))
    await steps.succeed(
        context.run, f"finding git, patch and GNU's tools in {image.reference}", SandboxJob(_REQUIRE, seconds)
    )
    if recipe.image.name:
        request.report(f"copying the repository out of {recipe.image.name}")
        env, tracked = await _adopt(context, recipe.image, image_workdir, repo, seconds)
        full = inference.complete(request)
        # What the row says of a build without the image does not apply to it.
        full.install = script = "" if recipe.WhichOneof("base") else recipe.install
        full.python = ""
        full.test_command = recipe.test_command or request.runners[full.runner].command_for(repo)
    else:
        full, tracked, env = inference.complete(request), steps.tracked_files(repo), dict(image.env)
        env["PATH"] = f"{VENV}/bin:/opt/bin:{env.get('PATH', ENV['PATH'])}"
        for toolchain in request.runners[full.runner].toolchains(repo):
            env |= toolchain.caches
        script = f"{steps.make_venv(recipe, 'python3')}\n{full.install}" if full.python else full.install
        env |= {"VIRTUAL_ENV": VENV} if full.python else {}
        with tempfile.TemporaryFile(dir=repo.parent) as file:
            await asyncio.to_thread(_pack, request, file)
            await context.put(file)
    runner = request.runners[full.runner]
    offline = dict(pair for one in runner.toolchains(repo) for pair in one.offline.items())
    draft = Environment(replace(image, env=env | offline), full, runner)
    return await steps.make_base(context.run, request, draft, script, tracked, env | _ANY_OWNER)


def variables(listing: bytes) -> dict[str, str]:
    """Returns the image's own variables, from what `env -0` printed in a build."""
    env = dict(os.fsdecode(entry).partition("=")[::2] for entry in listing.split(b"\0"))
    ours = {*_VOLATILE, *_ANY_OWNER, *online.variables()}
    return {name: value for name, value in env.items() if name.isidentifier() and name not in ours}


def _stock(request: BuildRequest) -> str:
    full, version = inference.read(request)
    if others := request.runners[full.runner].toolchains(request.repo):
        return others[0].versioned_image.format(version) if version[:1].isdigit() else others[0].image
    try:
        fitting = [full.python] if full.python[0].isdigit() else SpecifierSet(full.python).filter(_PYTHONS)
        return f"python:{next(iter(fitting))}"
    except (InvalidSpecifier, StopIteration):
        raise BuildError(f"no stock image has Python {full.python}. Give a version such as 3.12.") from None


def _read(files: dict[str, str]) -> dict[str, bytes]:
    return {inside: Path(outside).read_bytes() for inside, outside in files.items()}


def _pack(request: BuildRequest, file: IO[bytes]) -> None:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=file, mode="w") as tar:
        tar.add(request.repo, REPO, filter=as_root)
        tar.add(os.path.realpath(tools.uv(request.settings)), UV, filter=as_root)
    file.seek(0)


async def _adopt(
    context: BuildContext, image: ContainerImage, image_workdir: str, repo: Path, seconds: int
) -> tuple[dict[str, str], bytes]:
    """Puts the image's repository at REPO and copies its files out. Returns its variables and files."""
    values = {"revision": image.revision, "remove": " ".join(image.remove), "prepare": image.prepare}
    given = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    job = SandboxJob(
        relocation(image, image_workdir) + given + _ADOPT, seconds, _ANY_OWNER, fetch=("env", "tracked")
    )
    found = (await steps.succeed(context.run, f"finding the repository in {image.name}", job)).files
    with tempfile.TemporaryFile(dir=repo.parent) as file:
        if not await context.get(f"{EXCHANGE}/base.tar", file, 4 * MAX_BASE_BYTES):
            raise BuildError(f"the image's repository holds over {4 * MAX_BASE_BYTES >> 30} GiB.")
        await asyncio.to_thread(_unpack, file, repo)
    return variables(found["env"]), found["tracked"]


def _unpack(file: IO[bytes], repo: Path) -> None:
    with tarfile.open(fileobj=file) as outer, tarfile.open(fileobj=outer.extractfile("base.tar")) as tar:
        sources.unpack(tar, repo)
