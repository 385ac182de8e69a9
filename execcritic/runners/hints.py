"""What the prompts say about each test runner."""

from typing import NamedTuple

from execcritic.v1.turns_pb2 import Briefing


class Hint(NamedTuple):
    selection: str
    """What follows the task's test command."""
    test_id: str
    runner_note: str = ""


ANY_RUNNER = Hint("TESTS", "that the runner reports")
_DOTTED = Hint("TESTS", "package.test_io.ReadTests.test_empty")
_JAVASCRIPT = Hint("FILES", "src/io.test.js > read > gives nothing for an empty file")

HINTS = {
    "pytest": Hint("TESTS", "tests/test_io.py::TestRead::test_empty"),
    "unittest": _DOTTED,
    "django": _DOTTED,
    "sympy": Hint("FILES", "sympy/core/tests/test_io.py::test_empty"),
    "go": Hint("./PACKAGE -run PATTERN", "TestRead/empty", "A panic ends all the tests of its package."),
    "cargo": Hint(
        "[--test TARGET] FILTER",
        "io::tests::reads_empty",
        "In a source file, the items under #[cfg(test)] or #[test] count as tests and the rest as source. "
        "Doctests are not graded.",
    ),
    "maven": Hint("-Dtest=CLASS[#METHOD]", "com.example.ReaderTest#readsEmpty"),
    "jest": _JAVASCRIPT,
    "vitest": _JAVASCRIPT,
    "ctest": Hint(
        "-R PATTERN",
        "Reader.ReadsEmpty",
        "ctest does not compile, so run `cmake --build` on its folder first. The harness does that itself.",
    ),
    "junit": Hint(
        "[TESTS]", "CLASSNAME.NAME", "Results are read from the JUnit XML that the command writes."
    ),
}


def hint_for(briefing: Briefing) -> Hint:
    return HINTS.get(briefing.runner, ANY_RUNNER)
