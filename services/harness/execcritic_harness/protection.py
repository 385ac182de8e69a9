"""Which files are tests, which steer the runner, and which are source."""

import configparser
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from execcritic_harness import patches
from execcritic_harness.checkout import Checkout
from execcritic_harness.runners.commands import split_command
from execcritic_harness.sandbox.interface import Environment

_TEST_FILES = ("test_*.py", "*_test.py", "*_tests.py", "tests.py", "conftest.py")
_STEERING_FILES = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "runtests.py", "*.pth", "*.pyc"),
    *("sitecustomize.*", "usercustomize.*"),
)
_STEERING_FOLDERS = ("sitecustomize", "usercustomize", "__pycache__")
_RUNNER_SCRIPTS = ("bin/test", "bin/get_sympy.py", "manage.py")
# A new module of one of these names would be imported in the runner's place.
_RUNNER_MODULES = ("pytest", "_pytest", "pluggy", "unittest")
_CONFIG_SECTIONS = {"setup.cfg": "tool:pytest", "tox.ini": "pytest", "pyproject.toml": "pytest"}


class Protection:
    def __init__(self, environment: Environment) -> None:
        self._recipe = environment.recipe
        self._repo = environment.image.repo
        self._scripts = {
            *_RUNNER_SCRIPTS,
            *(w.removeprefix("./") for w in split_command(self._recipe.test_command)),
        }

    def is_test(self, path: str) -> bool:
        """Whether the test agent may change it."""
        if _matches(path, self._recipe.source_paths):
            return False
        if _matches(path, self._recipe.test_paths):
            return True
        if self._steers(path):
            return False
        file = PurePosixPath(path)
        return _matches(file.name, _TEST_FILES) or any(map(self._holds_tests, file.parents))

    def is_protected(self, path: str) -> bool:
        """Whether the repair agent may not."""
        return not _matches(path, self._recipe.source_paths) and (self.is_test(path) or self._steers(path))

    async def protected_edits(self, checkout: Checkout, patch: bytes) -> list[str]:
        found = []
        for path, section in patches.sections(patch):
            name = PurePosixPath(path).name
            if self.is_protected(path):
                found.append(path)
            elif name in _CONFIG_SECTIONS and not _matches(path, self._recipe.source_paths):
                before, after = await checkout.versions(path)
                linked = b" 120000\n" in section.partition(b"\n@@")[0]
                if (
                    linked
                    or after is None
                    or _runner_section(name, before or b"") != _runner_section(name, after)
                ):
                    found.append(path)
        return list(dict.fromkeys(found))

    def _holds_tests(self, folder: PurePosixPath) -> bool:
        """`django/test` and `numpy/testing` are source, so below the top those names need test files."""
        if folder.name == "tests":
            return True
        if folder.name not in ("test", "testing"):
            return False
        return len(folder.parts) == 1 or any((self._repo / folder).glob("test_*.py"))

    def _steers(self, path: str) -> bool:
        file = PurePosixPath(path)
        if _matches(file.name, _STEERING_FILES) or path in self._scripts:
            return True
        if any(part in _STEERING_FOLDERS or part.endswith(".dist-info") for part in file.parts):
            return True
        if file.name == "entry_points.txt" and file.parent.suffix == ".egg-info":
            return True
        depth = 2 if file.parts[0] in ("src", "lib") and len(file.parts) > 1 else 1
        top = PurePosixPath(*file.parts[:depth])
        return top.name.partition(".")[0] in _RUNNER_MODULES and not (self._repo / top).exists()


def _matches(path: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(path, glob) or path.startswith(glob.rstrip("/") + "/") for glob in globs)


def _runner_section(name: str, content: bytes) -> object:
    """What pytest reads from a file. A file that cannot be parsed stands for itself."""
    section = _CONFIG_SECTIONS[name]
    try:
        text = content.decode("utf-8-sig")
        if name.endswith(".toml"):
            return tomllib.loads(text).get("tool", {}).get(section)
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        parser.read_string(text)
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return content
    return {title: dict(parser[title]) for title in (section, "pytest") if parser.has_section(title)} or None
