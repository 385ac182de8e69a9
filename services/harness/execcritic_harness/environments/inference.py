"""Fills in what a recipe leaves out, from the files of a usual project."""

import re
import shlex
import tomllib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from execcritic.runners.commands import runner_of_command, split_command
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.environments import toolchains
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.runners.commands import RUNNERS
from execcritic_harness.sandbox.files import read_plain

_PYTHON = ("setup.py", "manage.py", "pytest.ini", "conftest.py")
_TEST_NAMES = ("test", "tests", "testing")
_REQUIREMENTS = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt"),
    *("requirements/{}.txt", "{}/requirements.txt"),
)


def check(recipe: Recipe) -> None:
    """Raises what can be known to be wrong before anything is fetched."""
    if recipe.runner and recipe.runner not in RUNNERS:
        raise BuildError(
            f"there is no runner {recipe.runner!r}. Give the environment's `runner` as one of "
            f"{', '.join(RUNNERS)}; `junit` takes any `test_command` that writes JUnit XML."
        )
    try:
        if recipe.test_command or recipe.runner == "junit":
            split_command(recipe.test_command)
    except ValueError as error:
        raise BuildError(f"the test command is not usable: {error}") from None


def complete(recipe: Recipe, repo: Path) -> Recipe:
    full = Recipe()
    full.CopyFrom(recipe)
    project = _pyproject(repo)
    full.runner = recipe.runner or runner_of_command(recipe.test_command) or _runner(repo, project)
    full.test_command = recipe.test_command or _test_command(full.runner, repo)
    others = toolchains.needed(full.runner, repo)
    if others:
        full.install = recipe.install or " && ".join(toolchain.install(repo) for toolchain in others)
    else:
        full.python = recipe.python or str(project.get("project", {}).get("requires-python", "3"))
        full.install = recipe.install or _install(repo, project, full.runner)
    return full


def _text(path: Path) -> str:
    return (read_plain(path, 1 << 20) or b"").decode("utf-8-sig", errors="replace")


def _pyproject(repo: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(repo / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise BuildError(f"the project's pyproject.toml is not valid TOML: {error}") from None


def _runner(repo: Path, project: dict[str, Any]) -> str:
    if (repo / "tests/runtests.py").exists() and (repo / "django").is_dir():
        return "django"
    if (repo / "sympy/core").is_dir():
        return "sympy"
    if not ({"project", "build-system"} & set(project) or any((repo / name).exists() for name in _PYTHON)):
        for toolchain in toolchains.TOOLCHAINS:
            if (repo / toolchain.manifest).exists():
                return _named_in(repo / toolchain.manifest, toolchain.runners)
    settings = str(project.get("tool", {}).get("pytest")) + "".join(
        _text(repo / name) for name in ("pytest.ini", "setup.cfg", "conftest.py")
    )
    on_its_own = (repo / "manage.py").exists() and "DJANGO_SETTINGS_MODULE" not in settings
    return "django" if on_its_own else "pytest"


def _named_in(manifest: Path, runners: Sequence[str]) -> str:
    named = [name for name in runners if len(runners) == 1 or re.search(rf"\b{name}\b", _text(manifest))]
    if not named:
        raise BuildError(
            f"{manifest.name} names neither {' nor '.join(runners)}. Give the runner `junit`, "
            "and a test command that writes JUnit XML."
        )
    return named[-1]


def _test_command(runner: str, repo: Path) -> str:
    if runner == "django" and (repo / "manage.py").exists():
        return "python manage.py test"
    return RUNNERS[runner].default_command


def _for_tests(names: Collection[str]) -> Sequence[str]:
    """The names that hold what tests need. `dev` can be far larger, so it is the last resort."""
    return [name for name in _TEST_NAMES if name in names] or [name for name in ("dev",) if name in names]


def _install(repo: Path, project: dict[str, Any], runner: str) -> str:
    wanted: list[str] = []
    tools = project.get("tool", {})
    poetry = tools.get("poetry", {})
    packaged = tools.get("uv", {}).get("package", True) and poetry.get("package-mode", True)
    if (repo / "setup.py").exists() or ("build-system" in project and packaged):
        # The extras of a setup.py cannot be read without running it, and uv only warns of a missing one.
        extras = _for_tests(project.get("project", {}).get("optional-dependencies", _TEST_NAMES))
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    elif "project" in project:
        extras = _for_tests(project["project"].get("optional-dependencies", ()))
        if (repo / "src").is_dir():
            wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
        else:
            wanted += ["-r", "pyproject.toml", *(f"--extra={extra}" for extra in extras)]
    wanted += [f"--group={group}" for group in _for_tests(project.get("dependency-groups", ()))]
    groups = {"dev": {"dependencies": poetry.get("dev-dependencies", {})}, **poetry.get("group", {})}
    wanted += [name for group in _for_tests(groups) for name in groups[group].get("dependencies", ())]

    present = {
        name: paths
        for name in (*_TEST_NAMES, "dev")
        if (paths := [form.format(name) for form in _REQUIREMENTS if (repo / form.format(name)).is_file()])
    }
    listed = [path for name in _for_tests(present) for path in present[name]]
    listed += ["requirements.txt"] if (repo / "requirements.txt").is_file() else []
    wanted += [word for path in listed for word in ("-r", path)]

    steps = [f"uv pip install {shlex.join(wanted)}"] if wanted else []
    if runner == "pytest":
        steps.append("{ python -c 'import pytest' 2>/dev/null || uv pip install pytest; }")
    return " && ".join(steps) or "true"
