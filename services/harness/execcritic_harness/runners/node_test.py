"""Node's own test runner, read through a reporter of ours."""

import re
from collections.abc import Sequence
from pathlib import Path

from execcritic.runners.catalog import CATALOG
from execcritic_harness.environments.readings import node
from execcritic_harness.environments.readings.project import Project
from execcritic_harness.runners.javascript import (
    JavaScript,
    canary_by_import,
    load_error,
    record_of_result,
    test_script,
)
from execcritic_harness.runners.report import Report
from execcritic_harness.runners.results import RESULTS
from execcritic_harness.runners.runner import (
    REPORT,
    Invocation,
    Launch,
    command_line,
    script,
    selecting_canary,
)
from execcritic_harness.sandbox.interface import EXCHANGE, Outcome

_REPORTER = "execcritic_node.cjs"
_LOADER = re.compile(r"(?:--(?:import|require|loader)|-r)[ =][\w@./-]+|--experimental-[\w-]+-(?:types|mocks)")


class NodeTest(JavaScript):
    profile = CATALOG["node"]
    default_command = "node --test"
    valued = ("--test-name-pattern",)

    def fit(self, repo: Path) -> int:
        """Counts a project whose tests load `node:test`, whatever program starts them."""
        return super().fit(repo) or int("node:test" in node.imported_by_tests(Project(repo)))

    def command_for(self, repo: Path) -> str:
        """Keeps the loaders of the project's `test` script."""
        found = re.search(r"\b(node|tsx)\b[^&;|]* --test\b[^&;|]*", test_script(repo))
        program = "npx tsx" if found and found[1] == "tsx" else "node"
        return " ".join([program, *_LOADER.findall(found[0] if found else ""), "--test"])

    def of_all(self, paths: Sequence[str]) -> list[str]:
        return self.of_files(paths)

    def launch(self, run: Invocation) -> Launch:
        checks = enumerate(("strictEqual(1, 2)", "deepStrictEqual([1], [2])", "equal(1, 2)"))
        tests = "".join(f"$test('{run.canary} {n}', () => {{ $assert.{check}; }});\n" for n, check in checks)
        plant, files = canary_by_import(run, "node:test", tests)
        words = selecting_canary(run, self.valued)
        reporter = [f"--test-reporter={EXCHANGE}/{_REPORTER}", f"--test-reporter-destination={REPORT}"]
        # Node takes what follows the first file for more files.
        end = words.index("--test") + 1 if "--test" in words else 0
        files[_REPORTER] = script(_REPORTER)
        if not end:
            return Launch(f"{plant}exec {command_line(words)}", {"NODE_OPTIONS": " ".join(reporter)}, files)
        rest, options = words[end:], list[str]()
        for place in reversed([n for n, word in enumerate(rest) if word.partition("=")[0] in self.valued]):
            span = slice(place, place + (1 if "=" in rest[place] else 2))
            options, rest[span] = [*rest[span], *options], []
        return Launch(f"{plant}exec {command_line([*words[:end], *reporter, *options, *rest])}", {}, files)

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        results = RESULTS.validate_json(data)
        unloaded = [one for one in results if one.kind == "collection"]
        records = [record_of_result(one) for one in results if one.kind != "collection"]
        records += [record for one in unloaded for record in load_error(one.said)]
        return Report(records, not unloaded, run.canary)
