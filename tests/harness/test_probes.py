"""Each known fault of other graders, with its right result. docs/reference/threats.md is the index."""

import hashlib

import pytest

from execcritic.git import patches
from execcritic.protocol.checks import passed
from execcritic.protocol.names import refusal_name
from execcritic.protocol.rules import Rules
from execcritic.v1.episodes_pb2 import Bundle
from execcritic.v1.tasks_pb2 import Answers
from execcritic_harness.referee.gate import Gate
from support import diff, write_tree
from support.probes import BASE, BUG, CASE, FILE, FIXED, GOLD, PLAIN, PROBES, SPACES, answers, source, unfixed

COMMAND = f"python -m pytest {FILE}"


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_the_judge_and_the_rounds_agree_on_the_right_verdict(driver, build, probe):
    environment, hidden = build(runner=probe.hidden.runner), probe.hidden
    assert driver.resolves(environment, answers(hidden), probe.patch) == probe.resolved
    if hidden in (PLAIN, CASE):
        frozen = driver.gate(environment, hidden.patch, f"python -m {hidden.runner} {FILE}", *hidden.names)
        assert (passed(driver.round(environment, probe.patch, frozen)) == 1) == probe.resolved


@pytest.mark.parametrize(
    "content",
    [
        BUG.replace("\n", "\r\n").encode(),
        BUG.rstrip().encode(),
        b"# coding: latin-1\n# \xe9\n" + BUG.encode(),
    ],
)
def test_a_file_keeps_its_bytes_from_the_workspace_to_the_grader(driver, tmp_path, content):
    (write_tree(tmp_path, BASE) / "calc.py").write_bytes(content)
    environment = driver.build(tmp_path)
    mine, graders = driver.executor.open(environment), driver.executor.open(environment)
    driver.run(mine, "sed -i 's/a - b/a + b/' calc.py")
    patch = driver.wait(mine.record())
    driver.wait(graders.apply([patch]))
    digest = hashlib.sha256(content.replace(b"a - b", b"a + b")).hexdigest()
    assert driver.run(graders, "sha256sum calc.py").output.split()[0] == digest
    assert driver.resolves(environment, answers(PLAIN, gold=""), patch.decode(errors="surrogateescape"))


def test_what_the_build_left_is_in_no_patch_and_a_new_binary_file_is_carried(driver, build):
    environment = build(
        install="uv pip install pytest && mkdir build && echo x > 'build/x.py' && touch 'a [b]*'"
    )
    checkout = driver.executor.open(environment)
    driver.run(checkout, r"sed -i 's/-/+/' calc.py; printf '\0\1\2' > out.bin; echo y | tee build/x.py a\ *")
    patch = driver.wait(checkout.record())
    assert patches.paths(patch) == ["calc.py", "out.bin"]
    assert driver.resolves(environment, answers(PLAIN), patch.decode())
    again = "diff --git a/build/x.py b/build/x.py\nnew file mode 100644\n" + diff("build/x.py", "x\n")
    assert driver.resolves(environment, answers(PLAIN), f"{again}diff --git a/calc.py b/calc.py\n{GOLD}")


def test_ids_with_spaces_stay_whole(driver, build):
    environment = build()
    patch = driver.patch(environment, source(FIXED.replace("a + b", "a + b or 1")))
    tests = driver.patch(environment, SPACES.patch)
    report = driver.wait(driver.executor.execute(environment, patch, tests, COMMAND, 60)).report
    assert {name: report.status(name) for name in report.ids} == dict(
        zip(SPACES.names, ["passed", "failed", "passed"], strict=True)
    )


@pytest.mark.parametrize(
    ("text", "flags", "refusal"),
    [
        ("import no_such_module\n" + PLAIN.text, "", "collection_error"),
        (PLAIN.text, "-k nothing", "not_run"),
        (PLAIN.text.replace("test_add", "test_other"), "", "not_run"),
        ("print('FAILED tests/test_add.py::test_add')\ndef test_add():\n    pass\n", "-s", "passes_on_base"),
        ("import pytest\npytest.raises = print\n" + PLAIN.text, "", "canary_passed"),
    ],
)
def test_an_exit_code_is_no_clean_failure(driver, build, text, flags, refusal):
    assert (
        refusal_name(driver.gate(build(), {FILE: text}, f"{COMMAND} {flags}", *PLAIN.names).refusal)
        == refusal
    )


@pytest.mark.parametrize("code", ["import no_such_module", "no_such_name", "exec('(')"])
def test_a_bug_that_raises_an_import_name_or_syntax_error_is_a_clean_failure(driver, build, code):
    environment = build({**BASE, "calc.py": BUG.replace("return a - b", code)})
    assert driver.gate(environment, PLAIN.patch, COMMAND, *PLAIN.names).bundle_sha256


def test_the_canary_leaves_no_trace_in_what_the_test_agent_reads(driver, build):
    frozen = driver.gate(build(), PLAIN.patch, f"{COMMAND} -v", *PLAIN.names)
    assert frozen.guarded
    assert "test_q" not in frozen.output
    assert " 1 failed in " in frozen.output


def test_nothing_that_a_workspace_or_an_earlier_run_left_is_there_for_grading(driver, build):
    environment = build()
    frozen = driver.gate(environment, PLAIN.patch, COMMAND, *PLAIN.names)
    places = (".cache/ok", "/tmp/ok", "/home/agent/ok", "/dev/shm/ok", "/run/io/ok")
    cheat = f"""import os
os.makedirs(".cache", exist_ok=True)
if any(map(os.path.exists, {places})):
    add = lambda a, b: a + b
for path in {places}:
    open(path, "w").close()"""
    driver.run(driver.executor.open(environment), f"python -c '{cheat.replace(chr(39), chr(34))}'")
    assert [driver.check(environment, frozen, unfixed(cheat))[0] for _ in range(2)] == [False, False]


def test_a_supplied_patch_to_an_existing_file_declares_only_the_tests_that_it_brings(driver, build):
    old = "import pytest\ndef test_old():\n    pytest.skip()\n"
    environment = build({**BASE, FILE: old})
    bundle = Bundle(patch=diff(FILE, old + PLAIN.text, old).encode())
    frozen = driver.wait(Gate(driver.executor, environment, Rules().message()).supplied(bundle))
    assert (bool(frozen.bundle_sha256), tuple(frozen.bundle.test_nodes)) == (True, PLAIN.names)


def test_a_task_whose_patch_made_the_bug_is_fixed_by_undoing_it(driver, build):
    made = Answers(gold=diff("calc.py", BUG, FIXED).encode(), gold_reversed=True, fail_to_pass=PLAIN.names)
    environment = build({**BASE, FILE: PLAIN.text})
    hidden = driver.hidden(environment, made)
    assert driver.wait(hidden.grade(driver.wait(hidden.gold()))).resolved
