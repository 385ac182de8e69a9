"""Gradle's `test` task, with JUnit 3, 4 or 5, read from its XML reports."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from execcritic.runners.catalog import CATALOG
from execcritic_harness.environments import toolchains
from execcritic_harness.environments.readings import others
from execcritic_harness.environments.readings.project import Project
from execcritic_harness.languages.layouts import GRADLE
from execcritic_harness.runners import java, junit
from execcritic_harness.runners.report import Report
from execcritic_harness.runners.runner import BuiltIn, Invocation, Launch, command_line
from execcritic_harness.sandbox.interface import EXCHANGE, Outcome

_SETTINGS = b"""gradle.taskGraph.whenReady { graph ->
    graph.allTasks.findAll { it instanceof Test }.each { task ->
        task.ignoreFailures = true
        task.failFast = false
        task.filter.failOnNoMatchingTests = false
        task.outputs.upToDateWhen { false }
        task.outputs.cacheIf { false }
    }
}
"""
_OPTIONS = ("--offline", "--no-daemon", "--console=plain", f"--init-script={EXCHANGE}/execcritic.gradle")


class Gradle(BuiltIn):
    profile = CATALOG["gradle"]
    layout = GRADLE
    toolchain = toolchains.GRADLE
    compiles = True
    default_command = "./gradlew --offline test"
    flags = r"-[qi]|--(quiet|info|offline)"
    valued = ("--tests",)

    def command_for(self, repo: Path) -> str:
        return f"{others.gradle_programs(Project(repo))[0]} --offline test"

    def launch(self, run: Invocation) -> Launch:
        selects = any(word.partition("=")[0] == "--tests" for word in run.words)
        words = [*run.words, *["--tests", java.canary_class(run)] * selects]
        command = command_line([*words, *(option for option in _OPTIONS if option not in words)])
        script = java.plant(run) + junit.collecting(command, "*/test-results/*TEST-*.xml")
        return Launch(script, {}, {"execcritic.gradle": _SETTINGS})

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        return java.read(data, outcome, run)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return _select([PurePosixPath(path).stem for path in java.classes(paths)])

    def of_test(self, test_id: str) -> list[str]:
        owner, _, name = test_id.partition("#")
        return _select([f"{owner}.{name}" if re.fullmatch(r"\w+", name) else owner])

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        return _select([f"{name}*" for name in java.listed_classes(names)])


def _select(patterns: Sequence[str]) -> list[str]:
    distinct = dict.fromkeys(patterns)
    return [word for one in distinct for word in ("--tests", one)] if len(distinct) <= 500 else []
