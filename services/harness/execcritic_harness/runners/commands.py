"""Makes and checks calls of a task's runner."""

import re
import shlex
from collections.abc import Sequence

from execcritic.runners.commands import split_command
from execcritic.v1.tasks_pb2 import Recipe
from execcritic_harness.runners.runner import Runner


def call(recipe: Recipe, arguments: Sequence[str]) -> str:
    return f"{recipe.test_command} {shlex.join(arguments)}".strip()


def check_command(runner: Runner, recipe: Recipe, command: str, declared: Sequence[str]) -> None:
    """Raises ValueError unless it is one call of the task's runner that selects the declared tests."""
    own = split_command(recipe.test_command)
    selectors = _selectors(runner, own, split_command(command))
    if outside := next((s for s in selectors if s.startswith(("/", "@")) or ".." in s.split("/")), None):
        raise ValueError(f"{outside!r} is not a path from the repository's root")
    if not runner.by_file:
        return
    if not selectors:
        raise ValueError("it names no test or test file")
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
