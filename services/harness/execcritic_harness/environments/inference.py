"""Fills in what a recipe leaves out, from what the project says of itself."""

import configparser
import contextlib
import re
from collections.abc import Iterable
from itertools import chain

from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import sources, toolchains
from execcritic_harness.environments.environment import BuildRequest
from execcritic_harness.environments.readings import cmake, node, python
from execcritic_harness.environments.readings.project import Project, Reading
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.runners.registry import BUILT_IN
from execcritic_harness.runners.runner import Runner

MAX_READINGS = 6

_PYTHON = ("setup.py", "manage.py", "pytest.ini", "conftest.py")
_MALFORMED = (TypeError, AttributeError, ValueError, RecursionError, NotImplementedError)


class NoReadingError(BuildError):
    """Every reading of the project has been tried."""


def complete(request: BuildRequest) -> Recipe:
    """Returns the recipe with its runner, test command, install and Python, once Base is in its folder."""
    return read(request)[0]


def read(request: BuildRequest) -> tuple[Recipe, str]:
    """Returns the whole recipe under the request's reading, and the version of its toolchain, if any."""
    try:
        found = _recipes(request, Project(request.repo, sources.date_of(request.repo)))
    except _MALFORMED as error:
        raise BuildError(
            f"one of the project's manifests is not of its usual form ({error}). Correct it."
        ) from None
    if request.reading >= len(found):
        raise NoReadingError("the project has changed as it was built. Run it again.")
    return found[request.reading]


def _recipes(request: BuildRequest, project: Project) -> list[tuple[Recipe, str]]:
    given, found = request.recipe, list[tuple[Recipe, str]]()
    name = request.runners.named_by(given) or _runner(project)
    runner = request.runners[name]
    is_python, usual = not runner.toolchains(project.repo), runner.command_for(project.repo)
    last = runner.python_install() if is_python else runner.last_steps
    test_paths = given.test_paths or (() if given.image.name else _test_paths(project, runner))
    for reading in _readings(given, project, runner):
        full = Recipe()
        full.CopyFrom(given)
        full.runner = name
        command = reading.test_command or usual.removeprefix("bundle exec " * reading.bare)
        full.test_command = given.test_command or command
        full.install = given.install or " && ".join(filter(None, [reading.install, *last])) or "true"
        full.python = given.python or reading.version if is_python else given.python
        full.test_paths[:] = test_paths
        if (one := (full, "" if is_python else reading.version)) not in found:
            found.append(one)
    return found


def _readings(given: Recipe, project: Project, runner: Runner) -> Iterable[Reading]:
    others = runner.toolchains(project.repo)
    if given.install:
        return [Reading("", "" if others else python.allowed_versions(project))]
    if not others:
        return python.readings(project)
    if runner.toolchain and runner.toolchain.readings:
        return runner.toolchain.readings(project)
    installs = (
        next(iter(one.readings(project))).install if one.readings else one.install(project.repo)
        for one in others
    )
    return [Reading(" && ".join(installs))]


def _runner(project: Project) -> str:
    table, repo = project.toml("pyproject.toml"), project.repo
    if project.has("tests/runtests.py") and (repo / "django").is_dir():
        return "django"
    if (repo / "sympy/core").is_dir():
        return "sympy"
    is_python = {"project", "build-system"} & set(table) or any(map(project.has, _PYTHON))
    if not is_python and (other := _of_another_language(project)):
        return other
    settings = str(table.get("tool", {}).get("pytest"))
    settings += "".join(map(project.text, ("pytest.ini", "setup.cfg", "conftest.py")))
    return "django" if project.has("manage.py") and "DJANGO_SETTINGS_MODULE" not in settings else "pytest"


def _of_another_language(project: Project) -> str:
    present = [one for one in toolchains.INFERRED if any(project.repo.glob(one.manifest))]
    roots = [(toolchain, project.repo) for toolchain in present]
    members = ((toolchains.NODE, folder) for folder in node.members(project))
    for toolchain, folder in chain(roots, members):
        fits = {name: one.fit(folder) for name, one in BUILT_IN.items() if one.toolchain is toolchain}
        if any(fits.values()):
            return max(fits, key=fits.__getitem__)
    if toolchains.NODE in present:
        known = [name for name, runner in BUILT_IN.items() if runner.toolchain is toolchains.NODE]
        raise BuildError(
            f"package.json names none of the runners {', '.join(known)}. Give the runner `junit`, "
            "and a test command that writes JUnit XML."
        )
    return ""


def _test_paths(project: Project, runner: Runner) -> list[str]:
    """Returns the globs of the files that the build or the runner's settings take for tests."""
    if runner.toolchain is toolchains.CMAKE:
        return cmake.test_paths(project)
    if runner.toolchain is toolchains.MAVEN:
        named = re.findall(r"<testSourceDirectory>(?:\$\{[\w.]+\}/)?([\w/-]+)<", project.text("pom.xml"))
        return [folder for folder in named if "test" in folder.lower()]
    if runner.toolchain is toolchains.CARGO:
        return [one["path"] for one in project.toml("Cargo.toml").get("test", ()) if "path" in one]
    return [] if runner.toolchains(project.repo) else _of_pytest(project)


def _of_pytest(project: Project) -> list[str]:
    """Returns `python_files`, without a pattern that could take in source too."""
    table = project.toml("pyproject.toml").get("tool", {}).get("pytest", {})
    listed = table.get("ini_options", table).get("python_files", "")
    listed = listed if isinstance(listed, str) else " ".join(listed)
    for name, section in (("pytest.ini", "pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        parser = configparser.RawConfigParser(strict=False)
        with contextlib.suppress(configparser.Error):
            parser.read_string(project.text(name))
            listed = listed or parser.get(section, "python_files")
    patterns = [
        one for one in listed.split() if re.fullmatch(r"(tests?|check|spec)_\*\.py|\*_(check|spec)\.py", one)
    ]
    named = {
        path.relative_to(project.repo).as_posix() for one in patterns for path in project.repo.rglob(one)
    }
    usual = re.compile(r"(^|/)(tests/|test_[^/]*$)|_tests?\.py$|^test(ing)?/")
    return sorted(path for path in named if not usual.search(path))[:200]
