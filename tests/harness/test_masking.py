"""Nothing that an agent leaves in its workspace, or makes a test say, gets its rollout masked."""

import asyncio
import dataclasses
import json
from pathlib import Path

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from execcritic.protocol.rules import Rules
from execcritic.protocol.state import Seat, State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import BundleGated, RoundChecked, TurnTaken
from execcritic.v1.turns_pb2 import Call, SubmitTest
from execcritic_harness.execution.executor import Execution, _read
from execcritic_harness.referee.feedback import feedback
from execcritic_harness.referee.gate import Gate
from execcritic_harness.referee.guard import RegressionGuard
from execcritic_harness.referee.rounds import check_workspace
from execcritic_harness.referee.seat_workspace import SeatWorkspace
from execcritic_harness.runners.registry import BUILT_IN
from execcritic_harness.runners.runner import Invocation
from execcritic_harness.sandbox.interface import Outcome
from support import contract, write_tree
from support.probes import BASE, FILE, PLAIN, answers

NAMES = [
    *("a", "calc.py", "tests", FILE, "left/x", ".gitignore", ".gitattributes", ".gitmodules", "sub/.git"),
    *("requirements.txt", "pyproject.toml", "setup.py", "a.rs", "a.c", "pytest" + "x" * 249, "a/test/b.py"),
    *("$'\\xff\\n'", "-rf", "'a b\"'", ".GIT/x", "git~1/x", "':(glob)*'", "$(printf 'd/%.0s' {1..1500})x"),
]
CONTENTS = [
    "'!*'",
    "'*'",
    "'* text eol=crlf'",
    "$'\\xff\\xfe'",
    "'[a'",
    "'-r requirements.txt'",
    "'diff --git a b'",
]
VERBS = [
    "mkdir -p -- \"$(dirname -- {0})\"; printf '%s\\n' {1} > {0}",
    "rm -rf -- {0}",
    "rm -rf -- {0}; ln -s -- {1} {0}",
    "rm -rf -- {0}; ln -s -- {0} {0}",
    "rm -rf -- {0}; mkdir -p -- {0}; echo x > {0}/x",
    "chmod 0 -- {0}",
    "rm -f -- {0}; mkfifo -- {0}",
    "git init -q -- {0}; echo x > {0}/x.py",
    "git add -f -- {0}; git commit -qm x; printf {1}",
]
OTHERS = [
    "head -c 20M /dev/urandom > big",
    "truncate -s 1G sparse",
    "rm -rf .git; echo x > .git",
    "echo junk > .git/index",
    "chmod 0 .",
    "for n in {1..30}; do mkdir $(printf 'd%.0s' {1..200}); cd d*; done; touch x",
    "echo 'raise KeyError(chr(0xd800))' >> calc.py",
    "printf 'a\0b'",
]
commands = st.sampled_from(OTHERS) | st.builds(str.format, *map(st.sampled_from, (VERBS, NAMES, CONTENTS)))


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(commands, min_size=1, max_size=4))
@example(["echo '!*' > .gitignore", OTHERS[0], "echo x >> left/x"])
def test_any_workspace_is_recorded_rebuilt_checked_and_graded(driver, tmp_path_factory, turns):
    install = "uv pip install pytest && mkdir left && echo x > left/x"
    environment = driver.build(write_tree(tmp_path_factory.mktemp("odd"), BASE), install=install)
    frozen = driver.gate(environment, PLAIN.patch, f"python -m pytest {FILE}", *PLAIN.names)
    rules, seat, desk = (
        Rules(guard_files=1).message(),
        Seat("repair"),
        SeatWorkspace(driver.executor, environment),
    )
    for command in turns:
        executed = driver.wait(desk.execute(seat, TurnTaken(calls=[Call(bash=command)]), rules))
        changes = (*seat.changes, executed.change) if executed.change else seat.changes
        seat = dataclasses.replace(seat, turns=seat.turns + 1, changes=changes)
    patch = driver.wait(driver.wait(desk.checkout(seat)).patch())
    driver.wait(desk.close())
    rebuilt = driver.wait(desk.checkout(seat))
    assert driver.wait(rebuilt.patch()) == patch
    seats = {"test-0": Seat("test-0", gates=(frozen,), ending=pb.ENDING_FROZEN), "repair": seat}
    state, guard = (
        State(spec=pb.EpisodeSpec(rules=rules), seats=seats),
        RegressionGuard(driver.executor, environment, rules),
    )
    checked = driver.wait(check_workspace(driver.executor, rebuilt, state, guard))
    driver.wait(desk.close())
    assert checked.invalid or checked.checks[0].verdict == pb.VERDICT_FAIL
    assert not driver.wait(driver.hidden(environment, answers(PLAIN)).grade(checked.patch)).resolved
    submission = SubmitTest(command=f"python -m pytest {FILE}", contract=json.dumps(contract(*PLAIN.names)))
    assert driver.wait(Gate(driver.executor, environment, rules).submitted(patch, submission)).refusal


REPORTS = [
    '{ "type": "suite", "event": "started" }\n'
    '{ "type": "test", "name": "t", "event": "failed", "stdout": @ , "message": @ }\n',
    '{"Action": "output", "Package": @, "Test": "t", "Output": @}\n'
    '{"Action": "fail", "Package": @, "Test": "t"}\n',
    '{"testResults": [{"name": @, "message": @, "assertionResults": []}]}',
    '{"kind": "test", "id": "t", "status": "failed", "failure": {"message": @, "frames": [[@, 1, @]]}}\n',
    '<testsuite><testcase name="t" classname=@>'
    "<failure message=@>\tat @.f(A.java:1)</failure></testcase></testsuite>",
    '<?xml version="1.0" encoding=@?><testsuite/>',
]
VALUES = [
    '"\\ud800"',
    '"    \\udfff"',
    '"\\u0000"',
    '"**"',
    '""',
    "null",
    "[]",
    "1e999",
    "9" * 5000,
    f'"{"a" * 300}"',
]


@settings(max_examples=600)
@given(*map(st.sampled_from, (sorted(BUILT_IN), REPORTS, VALUES)), st.text(max_size=20))
def test_any_report_becomes_feedback_that_an_event_can_hold(name, template, value, console):
    run = Invocation(["x"], [], Path(__file__).parent, "canary", "key")
    outcome = Outcome(1, "", console, 0, {"report": template.replace("@", value).encode()})
    report = asyncio.run(_read(BUILT_IN[name], outcome, run))
    frozen = BundleGated(bundle=pb.Bundle(test_nodes=["t", *report.ids]))
    told = feedback(Execution(report), frozen, lambda path: False, 6000)
    assert "t: " in RoundChecked(feedback=told + report.summary()).feedback
