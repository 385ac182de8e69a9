"""A small real project with a bug, and ways to drive the command against it."""

import difflib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import grpc

from execcritic.service.credentials import Credentials
from execcritic.service.rpc import CHANNEL_OPTIONS
from execcritic_cli.demo.server import call, is_test_agent, turn_of

KEPT = Path(__file__).parents[1] / "logs" / "kept"
CALC = (
    "def mean(values):\n    return sum(values) // len(values)\n\n\ndef boom():\n    raise KeyError('boom')\n"
)
PROJECT = {
    "pyproject.toml": (
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
        '[project]\nname = "calc"\nversion = "1"\ndescription = "Sums"\n'
    ),
    ".gitignore": "*.log\n",
    "src/calc/__init__.py": CALC,
    "src/calc/testing/__init__.py": "HELPER = 1\n",
    "tests/test_old.py": "import calc\n\n\ndef test_whole():\n    assert calc.mean([2, 4]) == 3\n",
}
SOURCE = "src/calc/__init__.py"
ISSUE = "mean([1, 2]) gives 1, and should give 1.5"
TEST = "import calc\n\n\ndef test_half():\n    assert calc.mean([1, 2]) == 1.5\n"
NODE = "tests/test_new.py::test_half"
COMMAND = "python -m pytest tests/test_new.py"


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def diff(path, after, before=""):
    old = f"a/{path}" if before else "/dev/null"
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), old, f"b/{path}"))


def source_patch(old, new):
    return diff(SOURCE, CALC.replace(old, new), CALC)


GOLD = source_patch("//", "/")
WRONG = source_patch("// len(values)", "// len(values) + 0")


def contract(*nodes):
    lists = {name: ["x"] for name in ("issue_evidence", "alternative_hypotheses", "non_assertions")}
    return {"entrypoint": "x", "trigger": "x", "expected_output": "x", **lists, "test_nodes": list(nodes)}


def bash(command):
    return call("bash", command=command)


def say(content, finish_reason="stop", **more):
    message = {"role": "assistant", "content": content}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], **more}


def write(path, text):
    return bash(f"mkdir -p $(dirname {path}); cat > {path} <<'END_OF_FILE'\n{text}END_OF_FILE")


SUBMIT_TEST = call("submit_test", command=COMMAND, contract=contract(NODE))
SUBMIT = call("submit_patch")
WRITE_TEST = [write("tests/test_new.py", TEST), SUBMIT_TEST]
FIX = [bash(f"sed -i 's|//|/|' {SOURCE}"), SUBMIT]
BAD_FIX = [bash(f"echo '# a try' >> {SOURCE}"), SUBMIT]


class Script:
    """Replies by role and turn; the last reply repeats. A reply may be a function of the request."""

    def __init__(self, test=WRITE_TEST, repair=FIX):
        self.replies = {"test": test, "repair": repair}
        self.requests = {"test": [], "repair": []}

    def __call__(self, request):
        role = "test" if is_test_agent(request) else "repair"
        self.requests[role].append(request)
        reply = self.replies[role][min(turn_of(request), len(self.replies[role]) - 1)]
        return reply(request) if callable(reply) else reply

    def told(self, role):
        return json.dumps(self.requests[role])


def task_row(project, name="calc-1", **changes):
    hidden = "import calc\n\n\ndef test_hidden():\n    assert calc.mean([1, 4]) == 2.5\n"
    return {
        "instance_id": name,
        "problem_statement": ISSUE,
        "patch": GOLD,
        "test_patch": diff("tests/test_hidden.py", hidden),
        "FAIL_TO_PASS": '["tests/test_hidden.py::test_hidden"]',
        "PASS_TO_PASS": '["tests/test_old.py::test_whole"]',
        "environment": {"path": str(project)},
        **changes,
    }


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


class Cli:
    """The real command, in a process of its own, with its own EXECCRITIC_HOME."""

    def __init__(self, home, wrapper=()):
        self.home = home
        self.wrapper = wrapper

    def start(self, *arguments, **env):
        return subprocess.Popen(
            [*self.wrapper, sys.executable, "-m", "execcritic_cli", *map(str, arguments)],
            env={**os.environ, "EXECCRITIC_HOME": str(self.home), **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __call__(self, *arguments, status=0, **env):
        return finish(self.start(*arguments, **env), status)


def channel_to(stack, name):
    """As a program of the same user's opens it."""
    own = Credentials(stack.folder.parents[1])
    both = grpc.ssl_channel_credentials(own.certificate), grpc.access_token_call_credentials(own.token)
    return grpc.secure_channel(
        stack.addresses[name], grpc.composite_channel_credentials(*both), CHANNEL_OPTIONS
    )


def finish(process, status=0, seconds=600):
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output or "show" in process.args, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
