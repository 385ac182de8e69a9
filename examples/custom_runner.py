"""A runner for shell scripts that print TAP, the Test Anything Protocol.

A project keeps its tests in `t/*.t`. Each sources the project's own `t/tap.sh`, makes checks with
`is GOT WANTED NAME`, and ends with `done_testing`, which prints the plan. To use the runner, put this in
the settings, and give each task's environment `"runner": "tap"`:

    [runners]
    tap = "/whole/path/custom_runner.py:Tap"
"""

import re
import shlex
from collections.abc import Callable, Sequence

from execcritic_harness.extend import (
    REPORT,
    Failure,
    Invocation,
    Launch,
    Layout,
    Outcome,
    Profile,
    Record,
    Report,
    Runner,
    Status,
    Toolchain,
    command_line,
)

RESULT = re.compile(r"(?m)^(not )?ok\b *\d* *-? *([^#\n]*)(?:# *(\w*).*)?\n((?:#.*\n)*)")
PLAN = re.compile(r"(?m)^1\.\.(\d+)")
DIRECTIVES: dict[str, Status] = {"SKIP": "skipped", "TODO": "xfailed"}


class Tap(Runner):
    layout = Layout(
        test_files=["*.t"],
        test_folders=["t"],
        steering_paths=["t/tap.sh"],
        code_suffixes=[".sh"],
        comment="# A comment.",
    )
    profile = Profile(
        language="Shell",
        selection="FILE",
        test_id="t/read.t > reads an empty file",
        note="Source t/tap.sh, check with `is GOT WANTED NAME`, and end the file with `done_testing`.",
    )
    toolchain = Toolchain(image="debian:stable-slim")
    default_command = "sh"
    by_file = True

    def launch(self, run: Invocation) -> Launch:
        """Runs each file in turn, with a last check that must fail. A patch that redefines `is` passes it."""
        files = self.of_files(run.words)
        program = [word for word in run.words if word not in files]
        lines = [f"exec > {REPORT}"]
        for file in files:
            lines.append(
                shlex.join(["sed", "-i", rf"s/^\s*done_testing/is 1 2 {run.canary}\n&/", f"./{file}"])
            )
            lines.append(shlex.join(["printf", r"\0%s\0", file.removeprefix("./")]))
            lines.append(command_line([*program, file]))
        return Launch("\n".join(lines))

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        """Reads each file's results. The run is complete if every file made as many checks as it planned."""
        _, *parts = data.decode(errors="replace").split("\0")
        records, complete = [], bool(parts)
        for file, output in zip(parts[::2], parts[1::2], strict=True):
            results = [record(file, *found) for found in RESULT.findall(output)]
            complete &= PLAN.findall(output) == [str(len(results))]
            records += results
        return Report(records, complete, run.canary)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if path.endswith(".t")]

    def of_test(self, test_id: str) -> list[str]:
        return [test_id.partition(" > ")[0]]

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        return sorted({file for name in names for file in self.of_test(name)})

    def selects(self, selector: str, test_id: str) -> bool:
        return self.of_test(test_id) == [selector.removeprefix("./")]


def record(file: str, failed: str, name: str, directive: str, diagnostics: str) -> Record:
    status = DIRECTIVES.get(directive[:4].upper(), "failed" if failed else "passed")
    # The repair agent is shown this message, so it must not quote the test's code.
    failure = Failure(message=re.sub(r"(?m)^# *", "", diagnostics)) if status == "failed" else None
    return Record(id=f"{file} > {name.strip()}", status=status, failure=failure)
