"""The rules of the gate and the rounds, under the runners of the other languages."""

import shutil
from dataclasses import replace

import pytest

from execcritic.git import patches
from execcritic.protocol.names import refusal_name
from execcritic_harness.languages import rust
from execcritic_harness.runners.registry import BUILT_IN
from execcritic_harness.sandbox.interface import Outcome
from support import diff, write_tree
from support.harness import open_driver
from support.more_projects import more_projects
from support.projects import JAVA, PLUGINS, POM, RUST, RUST_SOURCE, SHELL, VITEST, projects
from support.scripting_projects import NAMED, scripting_projects

TAP = pytest.param(replace(SHELL, runner="shell", environment={"runner": "shell"}), id="plug-in")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    with open_driver(tmp_path_factory.mktemp("languages"), runners={"shell": PLUGINS["tap"]}) as driver:
        yield driver


@pytest.fixture
def build(driver, tmp_path):
    return lambda project: driver.build(write_tree(tmp_path, project.files), **project.environment)


def gate(driver, environment, project, body, node=None):
    command = f"{environment.recipe.test_command} {project.selection}"
    return driver.gate(environment, project.test_patch(project.test(body)), command, node or project.node)


@pytest.mark.parametrize(
    "project",
    [
        *projects(slow=("go", "java", "jest", "vitest", "c")),
        *scripting_projects(slow=NAMED),
        *more_projects(),
        TAP,
    ],
)
def test_the_gate(driver, build, project):
    environment = build(project)
    assert environment.recipe.runner == project.runner
    for refusal, body in project.bodies.items():
        gated = gate(driver, environment, project, body)
        assert refusal_name(gated.refusal) == refusal, gated.reason + gated.output
    assert (
        refusal_name(gate(driver, environment, project, project.check, project.node + "2").refusal)
        == "not_run"
    )


@pytest.mark.parametrize(
    "project",
    [
        *projects(slow=("go", "jest")),
        *scripting_projects(slow=("mocha", "test-unit")),
        *more_projects({"tape"}),
        TAP,
    ],
)
def test_verdicts_and_feedback(driver, build, project):
    environment = build(project)
    frozen = gate(driver, environment, project, project.check)
    assert frozen.bundle_sha256, frozen.reason + frozen.output
    assert frozen.guarded == (project.runner != "junit")
    for expected, source in {project.compared: project.fixed.replace("+", "*"), **project.cheats}.items():
        passed, told = driver.check(environment, frozen, project.source_patch(source))
        assert not passed
        assert expected in told
        assert "PLANTED" not in told


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_vitests_type_check_of_a_test_is_not_a_run_of_it(driver, build):
    files = {
        "package.json": '{"devDependencies": {"vitest": "3.2.4", "typescript": "5.9.2"}}',
        "tsconfig.json": '{"compilerOptions": {"allowJs": true, "skipLibCheck": true, "module": "preserve"}}',
        "vitest.config.mjs": "export default {test: {typecheck: {enabled: true, include: ['*.test.js']}}};",
    }
    project = replace(VITEST, files=VITEST.files | files)
    environment = build(project)
    frozen = gate(driver, environment, project, project.check)
    assert frozen.guarded, frozen.reason + frozen.output
    assert driver.check(environment, frozen, project.source_patch(project.fixed))[0]
    assert not driver.check(environment, frozen, project.source_patch(f"{project.fixed}boom();\n"))[0]


def test_each_role_keeps_to_its_own_items_of_a_rust_file(driver, build):
    environment, tests = build(RUST), RUST.test("assert_eq!(add(2, 3), 5);")
    command = f"{environment.recipe.test_command} adds"
    both = RUST.source_patch(RUST_SOURCE.replace("a - b", "a * b") + tests)
    assert refusal_name(driver.gate(environment, both, command, RUST.node).refusal) == "not_only_tests"
    source, dropped = driver.wait(driver.executor.source_of(environment, both.encode()))
    assert (dropped, b"a * b" in source.patch, b"adds" in source.patch) == (["src/lib.rs"], True, False)


def test_a_rust_integration_test(driver, build):
    text = "#[test]\nfn adds() {\n    assert_eq!(calc::add(2, 3), 5);\n}\n"
    environment = build(RUST)
    frozen = driver.gate(environment, {"tests/add.rs": text}, "cargo test --test add", "adds")
    assert frozen.guarded
    assert driver.check(environment, frozen, RUST.source_patch(RUST.fixed))[0]


BASE = b"""use a;

impl T {
    fn one() {}
}

#[cfg(test)]
mod tests {
    fn old() { let _ = "}"; }
}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"fn old()", b"#[test] fn new() {}\n    fn old()"),
        (b"use a;", b"#[cfg(test)]\n#[macro_use]\nextern crate b;\nuse a;"),
        (b"fn one() {}", b"fn one() {}\n    /// Helps.\n    #[cfg(all(unix, test))]\n    fn helper() {}"),
        (b"impl T", b"#[tokio::test(flavor = 1)]\nasync fn t() {}\nimpl T"),
    ],
)
def test_joining_rust_keeps_one_versions_source_and_the_others_tests(old, new):
    tests = BASE.replace(old, new)
    source = BASE.replace(b"one() {}", b"one() { 1 }\n    fn two() {}") + b"fn last() {}\n"
    joined = rust.join(source, tests)
    assert rust.source_of(tests) == rust.source_of(BASE)
    assert rust.tests_of(source) == rust.tests_of(BASE) != rust.tests_of(tests)
    assert (rust.source_of(joined), rust.tests_of(joined)) == (rust.source_of(source), rust.tests_of(tests))


@pytest.mark.parametrize("attribute", [b"cfg(not(test))", b"cfg(any(test, unix))", b'cfg(feature = "test")'])
def test_a_rust_item_that_can_be_compiled_outside_tests_is_source(attribute):
    assert rust.tests_of(b"#[%s]\nfn f() {}\n" % attribute) == []


def test_what_steers_maven_is_protected(driver, build):
    skipping = POM.replace("<properties>", "<properties><skipTests>true</skipTests>")
    shadow = "src/main/java/org/junit/jupiter/api/Assertions.java"
    environment = build(JAVA)
    for patch, kept in (
        (diff("pom.xml", skipping, POM) + diff(shadow, "class A {}\n"), []),
        (diff("pom.xml", POM.replace("<version>1<", "<version>2<"), POM), ["pom.xml"]),
    ):
        assert (
            patches.paths(driver.wait(driver.executor.source_of(environment, patch.encode()))[0].patch)
            == kept
        )


@pytest.mark.parametrize(
    ("inside", "status", "message"),
    [
        (
            "<failure>1 is not 2\nError: 1 is not 2\n    at Context (test/a.js:3:5)</failure>",
            "failed",
            "1 is not 2",
        ),
        ('<flakyFailure message="at first"/>', "passed", None),
    ],
)
def test_junit_xml_as_mocha_and_surefire_write_it(inside, status, message):
    data = f'<testsuite><testcase name="t">{inside}</testcase></testsuite>'.encode()
    (record,) = BUILT_IN["junit"].read(data, Outcome(0, "", "", 0), None).records("t")
    assert (record.status, record.failure and record.failure.message) == (status, message)
