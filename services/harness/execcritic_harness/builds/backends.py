"""Shell that reads a Python environment and calls its projects' build backends, through `inside/`."""

import json
import posixpath
import shlex
from collections.abc import Sequence
from importlib import resources

from execcritic_harness.builds.change import PatchedTree
from execcritic_harness.environments.environment import Environment, PythonProject
from execcritic_harness.sandbox.interface import CACHES, EXCHANGE, HOME, REPO, VENV

FILES = {
    file.name: file.read_bytes()
    for file in (resources.files(__package__) / "inside").iterdir()
    if file.name.endswith(".py")
}
PACKAGES = f"EXECCRITIC_ROOT={REPO} python -B {EXCHANGE}/execcritic_packages.py"
SITE = f"{HOME}/.rebuilt"
"""Takes what a rebuild would put in site-packages, which no test run may write."""

_LEGACY = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


def has_uv(environment: Environment) -> bool:
    """Says whether the environment has uv. A task's own image keeps its own Python, and only pip."""
    return bool(environment.recipe.python)


def pip(environment: Environment) -> str:
    return "uv pip" if has_uv(environment) else "python -m pip"


def build_system(project: PythonProject, tree: PatchedTree) -> dict[str, Sequence[str]]:
    return {**_LEGACY, **tree.toml(posixpath.join(project.folder, "pyproject.toml")).get("build-system", {})}


def requirements_folder(environment: Environment, project: PythonProject) -> str:
    return f"{VENV if has_uv(environment) else CACHES}/build-requirements/{project.name}"


def is_isolated(environment: Environment, project: PythonProject) -> bool:
    """Says whether its install built it with requirements of its own.

    An image's pure projects are spared them.
    """
    apart = not project.develop and "no-build-isolation" not in environment.recipe.install
    return apart and (has_uv(environment) or bool(project.native))


def install_requirements(
    environment: Environment, project: PythonProject, listing: str, options: str = ""
) -> str:
    """Installs build requirements from a file, apart from what the tests import."""
    options += " --compile-bytecode" if has_uv(environment) else " --upgrade"
    folder = requirements_folder(environment, project)
    return f"{pip(environment)} install -q {options} --target {folder} -r {listing}"


def call(question: str, project: PythonProject, tree: PatchedTree, force: bool = False) -> str:
    """Returns shell that calls a project's build backend.

    `force` recompiles all, for a change that setuptools would not see.
    """
    system, folder = build_system(project, tree), requirements_folder(tree.environment, project)
    given = {
        **vars(project),
        "backend": system["build-backend"],
        "backend_path": system.get("backend-path", []),
        "requirements": folder,
        "site": SITE,
        "force": force,
    }
    # A patched tree would take another version from git.
    pretended = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PBR_VERSION", "PDM_BUILD_SCM_VERSION")
    versions = shlex.join(f"{name}={project.version}" for name in pretended)
    return (
        f'env {versions} EXECCRITIC_ROOT={REPO} PYTHONPATH={folder} PATH="{folder}/bin:$PATH" '
        f"python -B {EXCHANGE}/execcritic_backend.py {question} {shlex.quote(json.dumps(given))}"
    )
