"""The ways to install a JavaScript project, with its own package manager and version of Node."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from execcritic_harness.environments.readings.project import Project, Reading
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.files import read_plain

LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
MAX_TEST_FILES = 2000
MAX_MEMBERS = 200

_PNPM_OF_LOCK = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8", "9.0": "9"}
_BUILDS = re.compile(r"\b(npm run|yarn|pnpm)( run)? (build|compile)( |$)")
_PACKAGE = re.compile(r"""(?:require\(|from |import )['"]((?:@[\w.-]+/|node:)?[\w.-]+)""")
_RUNS = re.compile(
    r"jest|vite|mocha|chai|karma|jasmine|qunit|babel|swc|jsdom|^(ava|tape?|tsx|ts-node|typescript)$"
)
_MAX_BYTES = 64 << 20


def manifest(repo: Path) -> dict[str, Any]:
    try:
        found = json.loads(read_plain(repo / "package.json", _MAX_BYTES) or "{}")
    except ValueError as error:
        raise BuildError(f"the project's package.json is not valid JSON: {error}") from None
    return found if isinstance(found, dict) else {}


def members(project: Project) -> Iterator[Path]:
    """Yields the folders of the workspace's packages. It follows a `**` one level down."""
    repo = project.repo
    try:
        listed = yaml.safe_load(project.text("pnpm-workspace.yaml")) or manifest(repo).get("workspaces")
    except yaml.YAMLError as error:
        raise BuildError(f"the project's pnpm-workspace.yaml is not valid YAML: {error}") from None
    listed = listed.get("packages") if isinstance(listed, dict) else listed
    globs = [glob for glob in listed if isinstance(glob, str)] if isinstance(listed, list) else []
    inside = [re.sub(r"\*+", "*", glob) for glob in globs if not re.search(r"\.\.|^([!/]|$)", glob)]
    found = (path.parent for glob in inside for path in sorted(repo.glob(f"{glob}/package.json")))
    excluded = [f"/{PurePosixPath(glob[1:])}".removesuffix("/**") for glob in globs if glob.startswith("!")]
    for one in islice(found, MAX_MEMBERS):
        name = f"/{one.relative_to(repo)}/"
        is_excluded = any(fnmatchcase(name, f"{glob.replace('/**/', '*/')}/*") for glob in excluded)
        if not is_excluded and one.resolve().is_relative_to(repo.resolve()):
            yield one


def install(repo: Path, frozen: bool = True) -> str:
    """Returns the command that installs the dependencies. Unless `frozen`, it may change the lock file."""
    lock = next((name for name in LOCKS if (repo / name).exists()), "")
    declared = re.match(r"(pnpm|yarn)@(\d[\w.-]*)", str(manifest(repo).get("packageManager")))
    name, version = declared.groups() if declared else (LOCKS.get(lock, "npm"), "")
    head = (read_plain(repo / lock, _MAX_BYTES) or b"")[:500].decode(errors="replace") if lock else ""
    frozen = frozen and LOCKS.get(lock) == name
    if name == "npm":
        return "npm ci" if frozen else "npm install --no-fund" + " --no-package-lock" * (not lock)
    if name == "pnpm":
        form = re.search(r"lockfileVersion: '?([\d.]+)", head)
        version = version or _PNPM_OF_LOCK.get(form[1] if form else "", "latest")
        return f"npx --yes pnpm@{version} install --{'' if frozen else 'no-'}frozen-lockfile"
    version = version or ("4" if "__metadata:" in head else "1")
    if version.partition(".")[0] == "1":
        return f"npx --yes yarn@{version} install" + " --frozen-lockfile" * frozen
    return f"npx --yes -p @yarnpkg/cli-dist@{version} yarn install --{'' if frozen else 'no-'}immutable"


def without_scripts(command: str) -> str:
    """Returns an install command that runs no package's scripts."""
    return f"{command} {'--mode=skip-build' if '@yarnpkg/' in command else '--ignore-scripts'}"


def scripts(repo: Path) -> dict[str, str]:
    found = manifest(repo).get("scripts")
    return {name: str(command) for name, command in found.items()} if isinstance(found, dict) else {}


def readings(project: Project) -> Iterator[Reading]:
    """Yields the locked install, with and without a build; two looser ones; and the Node of its date."""
    own, named = install(project.repo), scripts(project.repo)
    loose = without_scripts(install(project.repo, frozen=False))
    if own.startswith("npm "):
        loose += " --legacy-peer-deps"
        own += f" --before={project.date:%Y-%m-%dT%H:%M:%SZ}" if project.date and own != "npm ci" else ""
    build = next((f" && npm run {name}" for name in ("build", "compile") if name in named), "")
    builds_first = _BUILDS.search(f"{named.get('pretest', '')} {named.get('test', '')}")
    first, second = (build, "") if builds_first else ("", build)
    version = _version(project)
    yield Reading(own + first, version)
    yield Reading(own + second, version)
    prepare = " && { npm run prepare || true; }" * ("prepare" in named)
    yield Reading(loose + prepare + first)
    yield Reading(_without_unused(project, loose) + prepare)
    # Node 2N has been the long-term release from October of the year 2013 + N.
    then = str(2 * (((project.date or datetime.now(UTC)) - timedelta(days=300)).year - 2013))
    yield Reading(own + first, then)
    yield Reading(own + second, then)


def imported_by_tests(project: Project) -> set[str]:
    """Returns the packages, and the modules of Node's, that the test files load."""
    globs = ("*test*/**/*.*[jt]s", "spec/**/*.*[jt]s", "src/**/*.test.*", "src/**/*.spec.*", "test.*")
    files = islice((path for glob in globs for path in project.repo.glob(glob)), MAX_TEST_FILES)
    return {name for path in files for name in _PACKAGE.findall(project.text(path))}


def _without_unused(project: Project, command: str) -> str:
    """Returns an install that leaves out the development packages which no test or runner's setting names."""
    named = imported_by_tests(project)
    listed = manifest(project.repo).get("devDependencies", {})
    unused = [f"devDependencies[{name}]" for name in listed if name not in named and not _RUNS.search(name)]
    if not unused:
        return command
    prune = f"cp package.json /tmp/whole.json && npm pkg delete {shlex.join(unused)}"
    return f"{prune} && {command} && cp /tmp/whole.json package.json"


def _version(project: Project) -> str:
    """Returns the major version of Node that is pinned, or else the least that is allowed and tested."""
    for name in (".nvmrc", ".node-version"):
        if pinned := re.match(r"v?(\d{1,3})\b", project.text(name).strip()):
            return pinned[1]
    engines = manifest(project.repo).get("engines")
    allowed = [str(engines.get("node"))] if isinstance(engines, dict) else []
    least = max(_least(allowed), _least(project.ci_matrix("node-version", "node")))
    return f">={least}" if least else ""


def _least(versions: Iterable[str]) -> int:
    """Returns the lowest major version that any of them starts with, or 0."""
    majors = (re.match(r"\W*(\d{1,3})\b", version) for version in versions)
    return min((int(major[1]) for major in majors if major), default=0)
