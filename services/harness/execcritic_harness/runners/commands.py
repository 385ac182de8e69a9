"""Each runner's command line: what counts as one call of it, and how it names and selects tests."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from execcritic.v1.tasks_pb2 import Recipe

MAX_COMMAND_CHARS = 50_000


def dotted(test_id: str) -> str:
    """`test_x (module.Class)` and `test_x (module.Class.test_x)` both become `module.Class.test_x`."""
    if match := re.fullmatch(r"(\w+) \(([\w.]+)\)", test_id):
        name, owner = match.groups()
        return owner if owner.endswith(f".{name}") else f"{owner}.{name}"
    return test_id


def _module(path: str) -> str:
    return path.removeprefix("./").removesuffix(".py").replace("/", ".")


def _pytest_selects(selector: str, test_id: str) -> bool:
    selector, test_id = selector.removeprefix("./"), test_id.removeprefix("./")
    return test_id == selector or test_id.startswith((f"{selector}::", f"{selector}["))


def _unittest_selects(selector: str, test_id: str) -> bool:
    return f"{dotted(test_id)}.".startswith(f"{_module(selector)}.")


def _sympy_selects(selector: str, test_id: str) -> bool:
    return selector.endswith(".py") and ("::" not in test_id or _pytest_selects(selector, test_id))


@dataclass(frozen=True)
class Runner:
    default_command: str
    programs: tuple[str, ...]
    """Other ways to call it, beside the task's own command."""
    flags: str
    """A pattern for the options that change only how results are shown."""
    valued: tuple[str, ...]
    """Such options that take a value."""
    selects: Callable[[str, str], bool]
    selector_of_test: Callable[[str], str]
    selector_of_file: Callable[[str], str]


RUNNERS = {
    "pytest": Runner(
        "python -m pytest -p no:cacheprovider",
        ("python -m pytest", "pytest", "py.test"),
        r"-[vqsxl]+|-r[a-zA-Z]+|--(verbose|quiet|no-header|disable-warnings)|-p=?no:cacheprovider",
        ("--tb", "--color", "--capture", "-k"),
        _pytest_selects,
        str,
        str,
    ),
    "django": Runner(
        "python tests/runtests.py --settings=test_sqlite --parallel 1",
        ("python tests/runtests.py", "tests/runtests.py", "python manage.py test"),
        r"--no-?input|--no-color|--parallel=1|--settings=test_sqlite|-v[0-3]",
        ("-v", "--verbosity", "-k"),
        _unittest_selects,
        dotted,
        lambda path: _module(path.removeprefix("tests/")),
    ),
    "unittest": Runner(
        "python -m unittest", ("python -m unittest",), r"-[vqb]+", ("-k",), _unittest_selects, dotted, _module
    ),
    "sympy": Runner(
        'python -c "import sys, sympy; '
        'sys.exit(not sympy.test(*sys.argv[1:], verbose=True, colors=False, subprocess=False))"',
        ("python bin/test", "bin/test"),
        r"-[vC]+|--(verbose|no-colors|no-subprocess|no-cache)",
        ("-k",),
        _sympy_selects,
        lambda test_id: test_id.partition("::")[0],
        str,
    ),
}


def runner_of_command(command: str) -> str | None:
    hints = {
        "pytest": r"\bpy\.?test\b",
        "django": r"runtests\.py|manage\.py|django",
        "sympy": r"sympy|bin/test\b",
        "unittest": r"unittest",
    }
    return next((name for name, hint in hints.items() if re.search(hint, command)), None)


def split_command(command: str) -> list[str]:
    """Raises ValueError, with a message for the command's author."""
    if len(command) > MAX_COMMAND_CHARS or "\0" in command:
        raise ValueError(f"it holds a NUL or more than {MAX_COMMAND_CHARS:,} characters")
    words = shlex.split(command)
    if not words:
        raise ValueError("it is empty")
    if operator := next((word for word in words if re.fullmatch(r"[|&;]+|\d?[<>].*", word)), None):
        raise ValueError(
            f"it runs with no shell, so {operator!r} has no meaning. Give one call of the runner"
        )
    return words


def call(recipe: Recipe, selectors: Sequence[str]) -> str:
    return f"{recipe.test_command} {shlex.join(selectors)}"


def selectors_of_files(recipe: Recipe, paths: Sequence[str]) -> list[str]:
    """For the test modules among `paths`."""
    modules = [p for p in paths if re.fullmatch(r"test.*\.py|.*_tests?\.py", PurePosixPath(p).name)]
    return [RUNNERS[recipe.runner].selector_of_file(path) for path in modules]


def check_command(recipe: Recipe, command: str, declared: Sequence[str]) -> None:
    """Raises ValueError unless it is one call of the task's runner that selects the declared tests."""
    runner, own = RUNNERS[recipe.runner], split_command(recipe.test_command)
    selectors = _selectors(runner, own, split_command(command))
    if not selectors:
        raise ValueError("it names no test or test file")
    if outside := next((s for s in selectors if s.startswith(("/", "@")) or ".." in s.split("/")), None):
        raise ValueError(f"{outside!r} is not a path from the repository's root")
    for test_id in declared:
        if not any(runner.selects(selector, test_id) for selector in selectors):
            raise ValueError(f"it selects neither the declared test {test_id!r} nor its file")
    for selector in selectors if declared else ():
        if not any(runner.selects(selector, test_id) for test_id in declared):
            raise ValueError(f"{selector!r} selects no declared test")


def _selectors(runner: Runner, own: list[str], words: list[str]) -> list[str]:
    def plain(argv: list[str]) -> list[str]:
        return [re.sub(r"^python3$", "python", word.removeprefix("./")) for word in argv]

    programs = [own, *map(str.split, runner.programs)]
    program = next((p for p in programs if plain(words[: len(p)]) == plain(p)), None)
    if program is None:
        raise ValueError(f"it must start with the task's runner: {shlex.join(own)}")
    selectors, rest = [], words[len(program) :]
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            selectors.append(word)
        elif rest and (word in runner.valued or re.fullmatch(runner.flags, f"{word}={rest[0]}")):
            rest.pop(0)
        elif not re.fullmatch(runner.flags, word) and word.partition("=")[0] not in runner.valued:
            raise ValueError(f"the option {word!r} is not allowed. Add only test ids or files to the runner")
    return selectors
