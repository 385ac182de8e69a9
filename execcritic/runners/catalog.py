"""Describes each built-in runner to the parts that never run one: prompts, reports and task readers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How a runner is recognised, reported and explained to the agents."""

    language: str = ""
    """What reports group its episodes under. The default is the runner's name."""
    command_pattern: str = ""
    """A regular expression that finds the runner in a task's test command."""
    selection: str = "TESTS"
    """For prompts: what follows the task's test command to select tests."""
    test_id: str = "that the runner reports"
    """For prompts: an example of a test's id."""
    note: str = ""
    """For prompts: anything else that the test agent must know."""


_DOTTED = "package.test_io.ReadTests.test_empty"
_TITLED = "src/io.test.js > read > gives nothing for an empty file"
_UNBUILT = "The command does not compile, so run `cmake --build build` first. The harness does that itself."

# A command goes to the first pattern that it matches.
CATALOG = {
    "pytest": Profile(
        language="Python", command_pattern=r"\bpy\.?test\b", test_id="tests/test_io.py::TestRead::test_empty"
    ),
    "go": Profile(
        language="Go",
        command_pattern=r"\bgo test\b",
        selection="./PACKAGE -run PATTERN",
        test_id="TestRead/empty",
        note="A panic ends all the tests of its package.",
    ),
    "cargo": Profile(
        language="Rust",
        command_pattern=r"\bcargo (\+\S+ )?test\b",
        selection="[--test TARGET] FILTER",
        test_id="io::tests::reads_empty",
        note="In a source file, the items under #[cfg(test)] or #[test] count as tests and the rest as "
        "source. Doctests are not graded.",
    ),
    "maven": Profile(
        language="Java",
        command_pattern=r"\bmvn[wd]?\b",
        selection="-Dtest=CLASS[#METHOD]",
        test_id="com.example.ReaderTest#readsEmpty",
    ),
    "gradle": Profile(
        language="Java",
        command_pattern=r"(^|[ /])gradlew?( |$)",
        selection="--tests CLASS[.METHOD]",
        test_id="com.example.ReaderTest#readsEmpty",
    ),
    "vitest": Profile(
        language="JavaScript", command_pattern=r"\bvitest\b", selection="FILES", test_id=_TITLED
    ),
    "jest": Profile(language="JavaScript", command_pattern=r"\bjest\b", selection="FILES", test_id=_TITLED),
    "mocha": Profile(
        language="JavaScript",
        command_pattern=r"\b_?mocha\b",
        selection="FILES [-g PATTERN]",
        test_id="test/io.js > read > gives nothing for an empty file",
    ),
    "node": Profile(
        language="JavaScript",
        command_pattern=r"\b(node|tsx)\b.* --test( |\"|$)",
        selection="FILES",
        test_id=_TITLED,
    ),
    "ava": Profile(
        language="JavaScript",
        command_pattern=r"(^|[ /\"])ava( |\"|$)",
        selection="FILES",
        test_id="test/io.js > gives nothing for an empty file",
    ),
    "tap": Profile(
        language="JavaScript",
        command_pattern=r"(^|[ /\"])(?<!-R )(?<!reporter )(tape?|qunit)( |\"|$)",
        selection="FILES",
        test_id="test/io.js > gives nothing for an empty file",
        note="Under tape, an id has only the innermost test's name, and an exception that no assertion "
        "catches ends the whole file.",
    ),
    "karma": Profile(
        language="JavaScript",
        command_pattern=r"\bkarma\b",
        selection="",
        test_id="read > gives nothing for an empty file",
    ),
    "rspec": Profile(
        language="Ruby",
        command_pattern=r"\brspec\b",
        selection="FILES [-e TEXT]",
        test_id="spec/io_spec.rb > Reader gives nothing for an empty file",
    ),
    "minitest": Profile(
        language="Ruby",
        command_pattern=r"(^|[ /])ruby( |$)",
        selection="FILES [-n PATTERN]",
        test_id="test/io_test.rb > ReaderTest#test_empty",
    ),
    "phpunit": Profile(
        language="PHP",
        command_pattern=r"\bphpunit\b",
        selection="FILES [--filter PATTERN]",
        test_id="Tests\\ReaderTest::testEmpty",
    ),
    "ctest": Profile(
        language="C and C++",
        command_pattern=r"\bctest\b",
        selection="-R PATTERN",
        test_id="Reader.ReadsEmpty",
        note="ctest does not compile, so run `cmake --build` on its folder first. The harness does that "
        "itself. A program that is not GoogleTest is one test, with ctest's name for its id, and may fail by "
        "crashing.",
    ),
    "catch2": Profile(language="C and C++", selection='"NAME"', test_id="reads an empty file", note=_UNBUILT),
    "doctest": Profile(
        language="C and C++", selection='-tc="NAME"', test_id="reads an empty file", note=_UNBUILT
    ),
    "django": Profile(language="Python", command_pattern=r"runtests\.py|manage\.py|django", test_id=_DOTTED),
    "sympy": Profile(
        language="Python",
        command_pattern=r"sympy|bin/test\b",
        selection="FILES",
        test_id="sympy/core/tests/test_io.py::test_empty",
    ),
    "unittest": Profile(language="Python", command_pattern="unittest", test_id=_DOTTED),
    "junit": Profile(
        selection="[TESTS]",
        test_id="CLASSNAME.NAME",
        note="Results are read from the JUnit XML that the command writes.",
    ),
}


def language_of(runner: str) -> str:
    """Returns a built-in runner's language, or else the runner's name."""
    return CATALOG.get(runner, Profile()).language or runner
