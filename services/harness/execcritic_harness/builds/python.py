"""The Python dependencies that a patch changes: in requirements files, pyproject.toml or built metadata."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from execcritic_harness.builds import backends
from execcritic_harness.builds.change import Change, PatchedTree
from execcritic_harness.environments.environment import Environment
from execcritic_harness.environments.updates import DependencyUpdate, UninstallableError
from execcritic_harness.sandbox.interface import EXCHANGE

MAX_FILES = 100

_WHEELS = "--only-binary :all:"
_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")
_INCLUDE = re.compile(r"(?<!\S)(-r|--requirement|-c|--constraint)[\s=]*(\S+)")
_CONSTRAINT = "-c "


def build_update(change: Change) -> DependencyUpdate:
    """Returns the update for what the projects now need in order to be built."""
    environment, update = change.environment, DependencyUpdate()
    for number, project in enumerate(environment.projects):
        before, after = (set(backends.build_system(project, tree)["requires"]) for tree in change.trees)
        if after - before and backends.is_isolated(environment, project):
            names = [_checked(line, _own_names(change)) for line in sorted(after - before)]
            name = f"build{number}"
            install = backends.install_requirements(environment, project, f"{EXCHANGE}/{name}", _WHEELS)
            update += DependencyUpdate(names, f'cd "$(mktemp -d)"; {install}', {name: _listing(after)})
    return update


def update(change: Change, built: Mapping[str, Sequence[str]]) -> DependencyUpdate:
    """Returns the update that installs a patch's requirements.

    `built` has what each project requires, by the metadata of its rebuild.
    """
    environment, recipe, projects = change.environment, change.environment.recipe, change.environment.projects
    before = _declared(change.before, (line for one in projects for line in one.requires))
    after = _declared(change.after, (line for one in projects for line in built.get(one.name, one.requires)))
    own = _own_names(change)
    changed = {_checked(line, own) for line in sorted(after - before)}
    gone = set(_names(before - after)) - set(_names(after))
    if not changed | gone:
        return DependencyUpdate()
    # A fresh install takes the newest version that fits, unless the task itself chooses one.
    chosen = {recipe.runner, *own, *_names([*recipe.packages, *re.findall(r"[\w.-]+", recipe.install)])}
    free = (changed | gone) - chosen if backends.has_uv(environment) else set()
    usable = [line for line in after if not set(own).intersection(_names([line]))]
    files = {
        "requirements": _listing(line for line in usable if not line.startswith(_CONSTRAINT)),
        "constraints": _listing(line for line in usable if line.startswith(_CONSTRAINT)),
    }
    upgrades = shlex.join(f"--upgrade-package={name}" for name in sorted(free & changed))
    script = f"""cd "$(mktemp -d)"; io={EXCHANGE}
{backends.PACKAGES} installed > $io/before
unneeded=$({backends.PACKAGES} unneeded {shlex.join(sorted(free & gone))})
[ -z "$unneeded" ] || uv pip uninstall -q $unneeded
{backends.pip(environment)} install -q {_WHEELS} {upgrades} -r $io/requirements -c $io/constraints
{backends.PACKAGES} faults $io/before {shlex.join([recipe.runner, *own])}"""
    return DependencyUpdate(sorted(changed | gone), script, {**backends.FILES, **files})


def _own_names(change: Change) -> list[str]:
    environment = change.environment
    own = [project.name for project in environment.projects]
    own += [change.before.toml("pyproject.toml").get("project", {}).get("name", "")]
    return sorted(set(_names([*own, environment.recipe.sdist.requirement])))


def _declared(tree: PatchedTree, metadata: Iterable[str]) -> set[str]:
    """Returns the lines that the task's install takes in, each requirement in one spelling."""
    environment, table = tree.environment, tree.toml("pyproject.toml")
    project, groups = table.get("project", {}), [("", list(_listed(tree)))]
    groups += [("".join(_EXTRA.findall(line)[:1]), [_EXTRA.sub('os_name != ""', line)]) for line in metadata]
    if environment.projects or "pyproject.toml" in environment.recipe.install:
        groups += [("", project.get("dependencies", [])), *project.get("optional-dependencies", {}).items()]
    groups += table.get("dependency-groups", {}).items()
    lines = (line for name, some in groups if not name or _is_installed(name, environment) for line in some)
    return {
        _CONSTRAINT * line.startswith(_CONSTRAINT) + str(parsed) if (parsed := _parsed(line)) else line
        for line in lines
        if isinstance(line, str)
    }


def _is_installed(group: str, environment: Environment) -> bool:
    """Says whether the task's install takes it in.

    An image's install is not known, but it serves the tests.
    """
    if not (install := environment.recipe.install):
        return group in ("test", "tests", "testing")
    return bool(re.search(rf"(\[|,|--extra[= ]|--group[= ]){re.escape(group)}(?![\w-])", install))


def _listed(tree: PatchedTree) -> Iterator[str]:
    """Finds the lines of the requirements files that the install names, and of those that they include."""
    # Where no install was given, a new requirements.txt would be inferred.
    environment = tree.environment
    named = _INCLUDE.findall(
        environment.recipe.install + " -r requirements.txt" * (not environment.given.install)
    )
    pending = [(option, path.strip("'\";)")) for option, path in named if not path.endswith(".toml")]
    for option, path in pending:
        for line in re.sub(r"(?m)(^|[ \t])#.*|\\\r?\n", "", tree.text(path)).splitlines():
            line = re.sub(r"\s--hash[= ]\S+", "", line).strip()
            if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
                entry = included[1], posixpath.normpath(posixpath.join(posixpath.dirname(path), included[2]))
                pending += [entry] if entry not in pending and len(pending) < MAX_FILES else []
            elif line:
                yield _CONSTRAINT * (option in ("-c", "--constraint")) + line


def _parsed(line: str) -> Requirement | None:
    """Parses a requirement.

    None unless it is a name with versions. Installers take a name that ends like an archive for a file.
    """
    try:
        requirement = Requirement(line.removeprefix(_CONSTRAINT))
    except InvalidRequirement:
        return None
    is_file = re.search(r"\.(whl|zip|tar|t?gz|bz2|xz)$", requirement.name, re.IGNORECASE)
    # pip reads options at the end of a line, even within a marker's quotes.
    plain = str(requirement).isprintable() and " -" not in str(requirement)
    return requirement if plain and not (requirement.url or is_file) else None


def _checked(line: str, own: Sequence[str]) -> str:
    """Returns its name."""
    if not (requirement := _parsed(line)):
        raise UninstallableError(f"{line[:200]!r} is not a package's name with versions.")
    name = canonicalize_name(requirement.name)
    # A project's extras may name each other.
    if name in own and (requirement.specifier or not requirement.extras):
        raise UninstallableError(f"{name} is the project itself.")
    return name


def _names(lines: Iterable[str]) -> Iterator[str]:
    return (canonicalize_name(one.name) for one in map(_parsed, lines) if one)


def _listing(lines: Iterable[str]) -> bytes:
    return "".join(sorted(f"{one}\n" for one in map(_parsed, lines) if one)).encode()
