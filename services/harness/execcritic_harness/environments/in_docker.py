"""Builds an environment for Docker, as an image: on the task's own image, or on a language's stock one."""

import asyncio
import os
import shlex
import tarfile
import tempfile
from pathlib import Path

import uv
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from execcritic.rpc import MAX_BASE_BYTES
from execcritic.settings import Settings
from execcritic.v1.tasks_pb2 import ContainerImage, Recipe
from execcritic_harness.environments import inference, sources, steps, toolchains
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox import online
from execcritic_harness.sandbox.docker import TRUSTED_GID, Cell, archive
from execcritic_harness.sandbox.docker import Docker as Docker
from execcritic_harness.sandbox.engine import Container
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
    Environment,
    Image,
    Job,
)

REPOSITORY = "execcritic-environment"

_PYTHONS = ("3.13", "3.12", "3.11", "3.10", "3.9", "3.8", "3.14")
_VOLATILE = ("HOME", "HOSTNAME", "OLDPWD", "PWD", "SHLVL", "USER", "_")
_ANY_OWNER = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}

_REQUIRE = f"""
for name in git patch; do
  command -v $name >/dev/null || {{ apt-get update -qq && apt-get install -qqy $name; }} || exit
done
mkdir -p {CACHES}"""

# SWE-bench's images, and those made in their way, keep the project's Python in this conda environment.
_ADOPT = f"""set -e
for conda in /opt/miniconda3 /opt/conda; do
  if [ -d $conda/envs/testbed ]; then set +e; . $conda/bin/activate testbed; set -e; break; fi
done
env -0 > {EXCHANGE}/env
[ -n "$workdir" ] || {{ [ -d {REPO} ] && workdir={REPO}; }} || workdir=$image_workdir
if [ "$(readlink -f "$workdir")" != {REPO} ]; then
  [ ! -L {REPO} ] || rm {REPO}
  mv -T "$workdir" {REPO}
  ln -s {REPO} "$workdir"
fi
cd {REPO}
if [ -n "$revision" ]; then
  git cat-file -e "$revision^{{commit}}" 2>&- || {{ git fetch -q origin "$revision"; revision=FETCH_HEAD; }}
  git checkout -qf --detach "$revision"
  # SWE-smith's branches end by deleting the tests that grade them.
  [ "$(git log -1 --format=%s)" != "Remove F2P Tests" ] || git checkout -qf HEAD~1
fi
rm -rf -- $remove
git ls-files -z --recurse-submodules > {EXCHANGE}/tracked
tar -cf {EXCHANGE}/base.tar --null --no-recursion --ignore-failed-read -T {EXCHANGE}/tracked
"""

# Toolchains keep their caches in root's home, so that becomes the agent's.
_HAND_OVER = f"""set -e
cp -a {REPO}/.git {BASE_GIT}
chown -R 0:0 {BASE_GIT}
chmod -R a+rX,go-w {BASE_GIT}
install -d -m 770 -g {TRUSTED_GID} {PRIVATE}
mkdir -p /root /home
rm -rf {HOME} /run/certificates {EXCHANGE}/*
ln -s /root {HOME}
chown -hR {UID}:{UID} {REPO} {CACHES} /root
grep -q ':x:{UID}:' /etc/passwd || echo 'agent:x:{UID}:{UID}::{HOME}:/bin/bash' >> /etc/passwd
"""


async def build(sandbox: Docker, recipe: Recipe, folder: Path, settings: Settings) -> Environment:
    repo, seconds = Image(folder).repo, settings.sandbox.build_seconds
    if not (name := recipe.image.name):
        await asyncio.to_thread(sources.materialise, recipe, repo, settings)
        name = settings.sandbox.base_image or _stock(inference.complete(recipe, repo), repo)
    base = await asyncio.to_thread(sandbox.engine.inspect, name)
    if base is None and (failure := await asyncio.to_thread(sandbox.engine.pull, name)):
        raise BuildError(f"cannot pull {name}: {failure}. Check the name, or `docker login`.")
    config = (base or await asyncio.to_thread(sandbox.engine.inspect, name) or {}).get("Config") or {}
    cell = Cell(sandbox, Image(folder, reference=name), building=True)
    try:
        container = await cell.container()
        certificates = await asyncio.to_thread(_read, online.certificates())
        await asyncio.to_thread(container.put, "/", archive(certificates, owner=0))
        await steps.succeed(cell.run, f"finding git and patch in {name}", Job(_REQUIRE, seconds))
        if recipe.image.name:
            env, tracked = await _adopt(cell, recipe.image, config.get("WorkingDir") or "", repo, seconds)
            full = inference.complete(recipe, repo)
            # What the row says of a build without the image does not apply to it.
            full.install = script = "" if recipe.WhichOneof("base") else recipe.install
            full.python = ""
        else:
            full, tracked = inference.complete(recipe, repo), steps.tracked_files(repo)
            env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
            env["PATH"] = f"{VENV}/bin:/opt/bin:{env.get('PATH', ENV['PATH'])}"
            for toolchain in toolchains.needed(full.runner, repo):
                env |= toolchain.caches
            script = f"{steps.make_venv(recipe, 'python3')}\n{full.install}" if full.python else full.install
            env |= {"VIRTUAL_ENV": VENV} if full.python else {}
            await asyncio.to_thread(_upload, container, repo)
        await steps.install(cell.run, script, tracked, env | _ANY_OWNER, seconds)
        facts = await steps.seal(cell.run, tracked, env | _ANY_OWNER)
        await steps.succeed(cell.run, "handing Base over", Job(_HAND_OVER, seconds))
        reference = await asyncio.to_thread(container.commit, REPOSITORY, folder.name)
    finally:
        await cell.close()
    for toolchain in toolchains.needed(full.runner, repo):
        env |= toolchain.offline
    return Environment(Image(folder, env, reference=reference), full, *facts)


def _stock(full: Recipe, repo: Path) -> str:
    if others := toolchains.needed(full.runner, repo):
        return others[0].image
    try:
        fitting = [full.python] if full.python[0].isdigit() else SpecifierSet(full.python).filter(_PYTHONS)
        return f"python:{next(iter(fitting))}"
    except (InvalidSpecifier, StopIteration):
        raise BuildError(f"no stock image has Python {full.python}. Give a version such as 3.12.") from None


def _read(files: dict[str, str]) -> dict[str, bytes]:
    return {inside: Path(outside).read_bytes() for inside, outside in files.items()}


def _upload(container: Container, repo: Path) -> None:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tempfile.TemporaryFile(dir=repo.parent) as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            tar.add(repo, REPO, filter=as_root)
            tar.add(os.path.realpath(uv.find_uv_bin()), "/opt/bin/uv", filter=as_root)
        file.seek(0)
        container.put("/", file)


async def _adopt(
    cell: Cell, image: ContainerImage, image_workdir: str, repo: Path, seconds: int
) -> tuple[dict[str, str], bytes]:
    """Puts the image's repository at REPO and copies its files out. Returns its variables and files."""
    given = {"workdir": image.workdir, "image_workdir": image_workdir, "revision": image.revision}
    given["remove"] = " ".join(image.remove)
    script = "".join(f"{name}={shlex.quote(value)}\n" for name, value in given.items()) + _ADOPT
    job = Job(script, seconds, _ANY_OWNER, fetch=("env", "tracked"))
    found = (await steps.succeed(cell.run, f"finding the repository in {image.name}", job)).files
    await asyncio.to_thread(_download, await cell.container(), repo)
    env = dict(os.fsdecode(entry).partition("=")[::2] for entry in found["env"].split(b"\0"))
    ours = {*_VOLATILE, *_ANY_OWNER, *online.variables()}
    return {name: value for name, value in env.items() if name.isidentifier() and name not in ours}, found[
        "tracked"
    ]


def _download(container: Container, repo: Path) -> None:
    with tempfile.TemporaryFile(dir=repo.parent) as file:
        if not container.get(f"{EXCHANGE}/base.tar", file, 4 * MAX_BASE_BYTES):
            raise BuildError(f"the image's repository holds over {4 * MAX_BASE_BYTES >> 30} GiB.")
        with tarfile.open(fileobj=file) as outer, tarfile.open(fileobj=outer.extractfile("base.tar")) as tar:
            sources.unpack(tar, repo)
