"""Builds a patched tree again, offline, where the install built something that the patch can outdate."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from execcritic.text import clip
from execcritic_harness.builds import backends
from execcritic_harness.builds.change import PatchedTree
from execcritic_harness.environments import toolchains
from execcritic_harness.environments.environment import PythonProject
from execcritic_harness.execution.checkout import Checkout
from execcritic_harness.execution.protection import Protection
from execcritic_harness.languages.layouts import NATIVE, is_prose
from execcritic_harness.sandbox.interface import BASE_GIT, EXCHANGE, REPO, SandboxJob

MESSAGE_CHARS = 3000
BEFORE_TESTS = (
    f"export PYTHONPATH={backends.SITE}${{PYTHONPATH:+:$PYTHONPATH}} PATH={backends.SITE}/bin:$PATH\n"
)
"""Shell that lets a test run find what a rebuild has made."""

_BUILD_INPUT = re.compile(
    r"(^|/)(setup(_package)?\.(py|cfg)|pyproject\.toml|(hatch_|pdm_)build\.py|meson\.\w+|CMakeLists\.txt"
    r"|Makefile|Cargo\.\w+|requirements[^/]*\.txt)$|^build\.py$|\.(in|tp|src|proto|cmake)$"
)
# setuptools, and many a Makefile, does not compare a product's time with that of its headers or options.
_UNTRACKED = re.compile(r"(.*/)?(setup\w*\.py|Makefile|.*\.(h|hh|hpp|hxx|inc|inl|ipp|pxd|pxi))")
_OUTDATE = r"find . -regextype posix-extended -regex '.*[.](c|cc|cpp|cxx|pyx)' -type f -exec touch {} +"
_BUILD_STEP = re.compile(
    r"(\w+=\S*\s+)*(g?make|cmake|meson|ninja|g?cc|[gc]\+\+|clang\S*|gfortran|ar|cythonize|cython|swig|protoc"
    r"|rustc|(cargo|go) build|(npx )?(tsc|node-gyp)|(npm run|yarn( run)?|pnpm( run)?) (build|compile)\S*"
    r"|python\S* (setup\.py .*build_\w+|\S*build\w*\.py)|((ba)?sh )?\S*(build|compile)\S*\.sh)(\s|$)"
)
_CONTEXT_STEP = re.compile(r"(cd|export)\s")
_NODE_STAGES = ("preinstall", "install", "postinstall", "prepare")
_NODE_HEADERS = """export npm_config_nodedir=$(node -p 'path.resolve(process.execPath, "../..")')"""
_ERROR = re.compile(r"\berror\b", re.IGNORECASE)
_DIAGNOSTIC = re.compile(r"([^:]+):[\d:]+ (fatal )?error\b")
_BUILT_TREES = re.compile(r"(^|/)(build|dist|node_modules|__pycache__)/|-info/")


class Metadata(BaseModel):
    """What a Python project's rebuild says of it. The patch's own code wrote it."""

    name: str
    requires: list[str]
    plugins: list[str]
    lost: list[str]
    """Base's extension modules that were not built again."""


@dataclass(frozen=True)
class Rebuilt:
    failure: str = ""
    projects: Sequence[Metadata] = ()


def script_for(tree: PatchedTree, paths: Sequence[str]) -> str:
    """Returns the build that a change of these files calls for. Empty if there is none."""
    environment, code = (
        tree.environment,
        [path for path in paths if NATIVE.fullmatch(path) or not is_prose(path)],
    )
    steps = [
        backends.call("build", project, tree, force=any(map(_UNTRACKED.fullmatch, inputs)))
        for project in environment.projects
        if (inputs := [path for path in code if _feeds(project, path)])
    ]
    # Python's own files need no build, and nor do those of a runner that compiles.
    others = [path for path in code if not path.endswith(".py") or _BUILD_INPUT.search(path)]
    if environment.products and others and not environment.runner.compiles:
        own = _own_steps(environment.recipe.install)
        unseen = any(map(_UNTRACKED.fullmatch, others))
        steps = [*[_OUTDATE] * bool(own and unseen), *own, *steps, *_node_steps(tree)]
    return "".join(f"(set -e; cd {REPO}\n{step}\n); [ $? = 0 ] || exit 1\n" for step in steps)


def _feeds(project: PythonProject, path: str) -> bool:
    if project.folder != "." and not path.startswith(f"{project.folder}/"):
        return False
    compiled = path.endswith(".py") and any(module.startswith(path[:-2]) for module in project.native)
    return compiled or bool(NATIVE.fullmatch(path) or _BUILD_INPUT.search(path))


def _own_steps(install: str) -> list[str]:
    """Returns the steps of the task's install that build. The rest fetch, or cannot be made twice."""
    steps = [step.strip() for step in re.split(r"&&|;|\n", install.replace("\\\n", ""))]
    kept = [step for step in steps if _BUILD_STEP.match(step) or _CONTEXT_STEP.match(step)]
    return ["\n".join(kept)] if any(map(_BUILD_STEP.match, kept)) else []


def _node_steps(tree: PatchedTree) -> Iterator[str]:
    """Yields what `npm install` runs of the project's own."""
    if toolchains.NODE in tree.environment.toolchains and (manifest := tree.text("package.json")):
        scripts = json.loads(manifest).get("scripts", {})
        if tree.read("binding.gyp") and not {"preinstall", "install"} & scripts.keys():
            yield f"{_NODE_HEADERS}\nnpm exec -c 'node-gyp rebuild'"
        yield from (f"{_NODE_HEADERS}\nnpm run {stage}" for stage in _NODE_STAGES if stage in scripts)


async def rebuild(checkout: Checkout, script: str, seconds: float, changed: Sequence[str] = ()) -> Rebuilt:
    """Runs a build. It has failed too if the project went on without a module that does not compile."""
    outcome = await checkout.workspace.run(
        SandboxJob(script, seconds, files=backends.FILES, fetch=("answer",))
    )
    if outcome.limit:
        return Rebuilt(f"It exceeded the sandbox's {outcome.limit} limit.")
    try:
        projects = list(map(Metadata.model_validate_json, outcome.files.get("answer", b"").splitlines()))
    except ValidationError:
        return Rebuilt("Its metadata cannot be read.")
    lines = outcome.output.replace(f"{REPO}/", "").splitlines()
    first = next((n for n, line in enumerate(lines) if _ERROR.search(line) and "-Werror" not in line), None)
    faulted = {found[1].removeprefix("./") for line in lines if (found := _DIAGNOSTIC.match(line))}
    lost = first is not None and any(project.lost for project in projects)
    if outcome.exit_code or lost or faulted.intersection(changed):
        said = "\n".join(lines[max((first or 0) - 3, 0) :])
        return Rebuilt(clip(said, MESSAGE_CHARS) or "It gave no message.")
    known = {plugin for project in checkout.environment.projects for plugin in project.plugins}
    if new := [plugin for project in projects for plugin in project.plugins if plugin not in known]:
        return Rebuilt(f"It would add {new[0][:200]!r}, a new plugin of the test runner.")
    await _restore_tests(checkout)
    return Rebuilt(projects=projects)


async def _restore_tests(checkout: Checkout) -> None:
    """Undoes what a build, which is the patch's code, did to the tests and their settings."""
    script = f"""git ls-files -z --modified > {EXCHANGE}/changed &&
git ls-files -z --others --exclude-from={BASE_GIT}/info/exclude > {EXCHANGE}/new"""
    found = (await checkout.git(script, {}, "changed", "new")).files
    changed, new = (os.fsdecode(found.get(name, b"")).split("\0")[:-1] for name in ("changed", "new"))
    protection = Protection(checkout.environment)
    lists = {
        "changed": [path for path in changed if protection.is_test(path) or protection.is_hook(path)],
        "new": [path for path in new if not _BUILT_TREES.search(path) and protection.is_hook(path)],
    }
    if any(lists.values()):
        script = (
            f"xargs -0r rm -rf -- < {EXCHANGE}/new && git checkout-index -fz --stdin < {EXCHANGE}/changed"
        )
        await checkout.git(script, {name: os.fsencode("\0".join(paths)) for name, paths in lists.items()})
