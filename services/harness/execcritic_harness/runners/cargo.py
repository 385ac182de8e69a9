"""`cargo test`. Each test binary is started through a script that asks libtest for JSON."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from execcritic.runners.catalog import CATALOG
from execcritic_harness.environments import toolchains
from execcritic_harness.languages.layouts import RUST
from execcritic_harness.runners.report import Failure, Record, Report, Status
from execcritic_harness.runners.runner import (
    REPORT,
    BuiltIn,
    Invocation,
    Launch,
    absolute,
    append_to,
    build_errors,
    command_line,
)
from execcritic_harness.sandbox.interface import EXCHANGE, Outcome

_STATUS: dict[str, Status] = {"ok": "passed", "failed": "failed", "ignored": "skipped"}
_TARGETS = (
    "--lib",
    "--bins",
    "--bin",
    "--tests",
    "--test",
    "--examples",
    "--example",
    "--all-targets",
    "--doc",
)
_VALUED = ("-p", "--package", "--test", "--bin", "--features", "-F", "--test-threads")
_ALSO_VALUED = (
    "--exclude",
    "--example",
    "--manifest-path",
    "--profile",
    "--target",
    "--skip",
    "-j",
    "--color",
)
_PANIC = re.compile(r"panicked at (\S+):(\d{1,9}):\d+:\n(.*?)(?:\nnote: run with|\Z)", re.DOTALL)

# RUSTC_BOOTSTRAP is set for the test binary alone: given to cargo, it would change what is built.
_WRAPPER = f"""
unset "$EXECCRITIC_RUNNER" EXECCRITIC_RUNNER
RUSTC_BOOTSTRAP=1 exec "$@" -Zunstable-options --format=json >> {REPORT}
"""
_USE_WRAPPER = f"""
export EXECCRITIC_RUNNER=CARGO_TARGET_$(rustc -vV | sed -n 's/^host: //p' | tr 'a-z.-' 'A-Z__')_RUNNER
export "$EXECCRITIC_RUNNER=/bin/bash {EXCHANGE}/libtest"
"""


class Cargo(BuiltIn):
    profile = CATALOG["cargo"]
    layout = RUST
    toolchain = toolchains.CARGO
    compiles = True
    default_command = "cargo test --workspace"
    programs = ("cargo test",)
    flags = (
        r"--|-q|--(lib|bins|tests|workspace|all-features|no-default-features)"
        r"|--(offline|exact|no-fail-fast|nocapture)"
    )
    valued = _VALUED

    def launch(self, run: Invocation) -> Launch:
        # One for each macro, because a crate can define its own under the same name.
        checks = ("assert!(1 + 1 == 3)", "assert_eq!(1, 2)", "assert_ne!(1, 1)")
        canary = "".join(
            f"\n#[test]\n#[allow(warnings)]\nfn {run.canary}_{n}() {{ {check}; }}\n"
            for n, check in enumerate(checks)
        )
        plant = append_to(
            [p for p in run.test_files if p.endswith(".rs")], r"^\s*#\[(\w+::)?test\b", "canary"
        )
        words = [word for word in run.words if word not in ("--exact", "--nocapture", "--no-fail-fast")]
        start = words.index("test") + 1 if "test" in words else len(words)
        if any(
            not w.startswith("-") and b not in _VALUED + _ALSO_VALUED for b, w in pairwise(words[start - 1 :])
        ):
            words += [run.canary] if "--" in words else ["--", run.canary]
        # Doctests have no stable names, and are not run.
        targets = [] if any(word.partition("=")[0] in _TARGETS for word in words) else ["--tests"]
        words[start:start] = ["--no-fail-fast", "--message-format=short", *targets]
        files = {"canary": canary.encode(), "libtest": _WRAPPER.encode()}
        return Launch(f"{plant}{_USE_WRAPPER}exec {command_line(words)}", {"RUST_BACKTRACE": "0"}, files)

    def read(self, data: bytes, outcome: Outcome, run: Invocation) -> Report:
        records, suites = [], []
        # A test can print around libtest, even in the middle of a line.
        for found in re.finditer(rb'(?m)\{ "type": "(?:suite|test)", .*', data):
            event = json.loads(found[0].decode(errors="replace"))
            if event["type"] == "suite":
                suites.append(event["event"] == "started")
            elif status := _STATUS.get(event["event"]):
                failure = (
                    _failure(event.get("stdout", ""), event.get("message", ""))
                    if status == "failed"
                    else None
                )
                records.append(Record(id=event["name"], status=status, failure=failure))
        complete = bool(suites) and 2 * sum(suites) == len(suites)
        return Report(records or build_errors(outcome.output), complete, run.canary)

    def of_files(self, paths: Sequence[str]) -> list[str]:
        """Selects the files' targets. Only a file directly in `tests/` is known to be a target of its own."""
        targets = [re.fullmatch(r"(?:(?!src/)[^/]+/)*tests/([^/]+)\.rs", path) for path in paths]
        return [f"--test={target[1]}" for target in targets if target] if all(targets) else []

    def of_test(self, test_id: str) -> list[str]:
        return [test_id]

    def of_hidden(
        self, names: Sequence[str], paths: Sequence[str], exists: Callable[[str], bool]
    ) -> list[str]:
        return ["--", *names] if len(names) <= 500 else []


def _failure(output: str, message: str) -> Failure:
    if panic := _PANIC.search(output):
        # A bare assert! quotes its expression.
        said = re.sub(r"(?s)^assertion failed: .*", "assertion failed", panic[3])
        return Failure(message=said, frames=[(absolute(panic[1]), int(panic[2]), "")])
    return Failure(message=message or "".join(re.findall(r"(?m)^(?:Error|note): .*", output)))
