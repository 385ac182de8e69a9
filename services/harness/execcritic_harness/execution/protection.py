"""Which files are tests, which steer the runner, and which are source."""

import configparser
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from execcritic.git import patches
from execcritic.runners.commands import split_command
from execcritic_harness.environments.environment import Environment
from execcritic_harness.execution.checkout import Checkout
from execcritic_harness.languages.layouts import InlineTests, Section, is_prose

_UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError, SyntaxError, configparser.Error)


class Protection:
    def __init__(self, environment: Environment) -> None:
        self._recipe = environment.recipe
        self._repo = environment.image.repo
        self._layout = environment.runner.layout
        self._scripts = {word.removeprefix("./") for word in split_command(self._recipe.test_command)}

    def is_test(self, path: str) -> bool:
        """Says whether the test agent may change all of it."""
        if matches(path, self._recipe.source_paths):
            return False
        if matches(path, self._recipe.test_paths):
            return True
        if self._steers(path):
            return False
        file = PurePosixPath(path)
        return matches(file.name, self._layout.test_files) or any(map(self._holds_tests, file.parents))

    def is_protected(self, path: str) -> bool:
        """Says whether the repair agent may change none of it."""
        return not matches(path, self._recipe.source_paths) and (self.is_test(path) or self._steers(path))

    def is_no_source(self, path: str) -> bool:
        """Says whether a patch can be graded without it.

        A project's settings and requirements count as source.
        """
        needed = self._layout.is_code(path) or self.is_hook(path) or fnmatchcase(path, "*requirements*.txt")
        return self.is_protected(path) or is_prose(path) or not needed

    def is_hook(self, path: str) -> bool:
        """Says whether the runner takes up any of it unasked."""
        return self._steers(path) or matches(
            PurePosixPath(path).name, ["conftest.py", *self._layout.sections]
        )

    def is_mixed(self, path: str) -> bool:
        """Says whether it can hold both source and tests."""
        return self._layout.has_inline_tests(path) and not self.is_protected(path)

    def join(self, source: bytes, tests: bytes) -> bytes:
        """Returns one version of a mixed file's source with another version's tests."""
        return self._inline.join(source, tests)

    @property
    def _inline(self) -> InlineTests:
        assert self._layout.inline_tests
        return self._layout.inline_tests

    async def source_edits(self, checkout: Checkout, patch: bytes) -> list[str]:
        """Returns the files in which a test patch changes more than tests."""
        found = []
        for path, section in patches.sections(patch):
            if self.is_mixed(path) and not patches.makes_link(section):
                before, after = await checkout.versions(path)
                if before and after and self._inline.source_of(before) == self._inline.source_of(after):
                    continue
            if not self.is_test(path):
                found.append(path)
        return list(dict.fromkeys(found))

    async def protected_edits(self, checkout: Checkout, patch: bytes) -> list[str]:
        """Returns the files in which a source patch changes what it may not."""
        found = []
        for path, section in patches.sections(patch):
            name = PurePosixPath(path).name
            reader = next((r for glob, r in self._layout.sections.items() if fnmatchcase(name, glob)), None)
            if self.is_protected(path):
                found.append(path)
            elif self.is_mixed(path):
                before, after = await checkout.versions(path)
                # Deleting a module takes its tests with it.
                if after and set(self._inline.tests_of(after)) != set(self._inline.tests_of(before or b"")):
                    found.append(path)
            elif reader and not matches(path, self._recipe.source_paths):
                before, after = await checkout.versions(path)
                if patches.makes_link(section) or _read(reader, before) != _read(reader, after):
                    found.append(path)
        return list(dict.fromkeys(found))

    def _holds_tests(self, folder: PurePosixPath) -> bool:
        """Says whether a folder holds tests.

        `django/test` and `numpy/testing` are source, so below the top those names need test files.
        """
        if any(map(folder.match, self._layout.test_folders)):
            return True
        if folder.name not in ("test", "testing"):
            return False
        base = self._repo / folder
        globs = self._layout.test_files[:1] if os.path.isdir(base) else ()
        return len(folder.parts) == 1 or any(any(base.glob(glob)) for glob in globs)

    def _steers(self, path: str) -> bool:
        layout = self._layout
        if path in self._scripts or matches(path, layout.steering_paths):
            return True
        if any(fnmatchcase(part, glob) for part in path.split("/") for glob in layout.steering):
            return True
        shadows = (re.match(pattern, path) for pattern in layout.shadows)
        return any(shadow and not os.path.exists(self._repo / shadow[0]) for shadow in shadows)


def matches(path: str, globs: Sequence[str]) -> bool:
    """Says whether a path fits one of these globs, or is in a folder that one names."""
    return any(fnmatchcase(path, glob) or path.startswith(glob.rstrip("/") + "/") for glob in globs)


def _read(reader: Section, content: bytes | None) -> object:
    """Returns the runner's part of a configuration file. A file that cannot be parsed stands for itself."""
    try:
        return reader(content.decode("utf-8-sig")) if content is not None else object()
    except _UNREADABLE:
        return content
