"""Inferring an install from what a project says of itself, and proving it on the project's own tests."""

import json
import re
import shutil
from datetime import UTC, datetime

import pytest

from execcritic.v1.tasks_pb2 import GitCommit, Recipe
from execcritic_harness.environments import sources
from execcritic_harness.environments.readings import cmake, node, others, python
from execcritic_harness.environments.readings.project import Project
from execcritic_harness.runners.registry import BUILT_IN
from support import write_tree
from support.projects import JAVA_TEST, POM, RUST
from support.repositories import commit, git

PACKAGE = '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.7"\n'
NEEDS_SIX = {"tests/test_old.py": "import six\n\n\ndef test_it():\n    assert six.PY3\n"}
THEN = datetime(2021, 3, 1, tzinfo=UTC)


def workflow(*lines, **matrix):
    steps = [{"uses": "actions/checkout@v4"}, *({"run": line} for line in lines)]
    job = {"steps": steps, "strategy": {"matrix": matrix}}
    return {".github/workflows/ci.yml": json.dumps({"jobs": {"test": job}})}


@pytest.mark.parametrize(
    ("reader", "files", "words"),
    [
        (python, workflow("pip install -U tox six ${{ matrix.x }} && pytest"), "uv pip install six"),
        (python, {"noxfile.py": 'def tests(session):\n    session.install("six")\n'}, "uv pip install six"),
        (python, {"tox.ini": "[testenv]\r\ndeps = -rneeds.txt\r\n", "needs.txt": "six"}, "-r needs.txt"),
        (python, {"pyproject.toml": '[tool.tox]\nlegacy_tox_ini = "[testenv]\\ndeps = six"'}, "install six"),
        (python, {"setup.py": "", "tox.ini": "[testenv]\nextras = fast\n"}, "[fast,"),
        (python, {".github/workflows/a.yml": "jobs: [", "requirements.txt": "six"}, "2021-03-01T00:00:00Z"),
        (node, {"package.json": "{}"}, "--before=2021-03-01T00:00:00Z"),
        (node, {"package.json": '{"scripts": {"build": "tsc", "pretest": "npm run build"}}'}, "run build"),
        (cmake, {"CMakeLists.txt": 'option(CALC_BUILD_TESTS "" OFF)'}, "-DCALC_BUILD_TESTS=ON"),
    ],
)
def test_the_first_reading_is_what_the_project_says(tmp_path, reader, files, words):
    assert words in next(reader.readings(Project(write_tree(tmp_path, files), THEN))).install


@pytest.mark.parametrize(
    ("reader", "files", "version"),
    [
        (python, {"pyproject.toml": PACKAGE}, "<3.10,>=3.7,>=3.8"),
        (python, {".python-version": "\ufeff3.12.1\r\n"}, "3.12"),
        (node, {".nvmrc": "v22.1\n"}, "22"),
        (node, {"package.json": '{"engines": {"node": ">=18.2"}}'}, ">=18"),
        (node, workflow("npm run unit", node=["lts/*", 26, "24.x"]), ">=24"),
        (node, {"package.json": '{"engines": {"node": ">=18"}}', **workflow("npm test", node=[22])}, ">=22"),
        (node, workflow("npm publish", node=[24]), ""),
        (node, workflow("npm test", node="${{ inputs.versions }}"), ""),
    ],
)
def test_the_version_is_the_projects_own_or_that_of_its_date(tmp_path, reader, files, version):
    assert next(reader.readings(Project(write_tree(tmp_path, files), THEN))).version == version


@pytest.mark.parametrize(
    ("readings", "files", "version"),
    [
        (others.cargo, {"rust-toolchain.toml": '[toolchain]\r\nchannel = "1.75.0"\r\n'}, "1.75.0"),
        (others.cargo, {"rust-toolchain": "nightly-2021-01-01\n"}, ""),
        (others.maven, {".java-version": "1.8\n"}, "8"),
        (others.maven, {".sdkmanrc": "maven=3.9.9\njava=21.0.2-tem\n"}, "21"),
        (others.gradle, {".tool-versions": "nodejs 20.1\njava temurin-17.0.9+9\n"}, "17"),
        (others.gradle, {}, "11"),
    ],
)
def test_the_last_reading_has_the_projects_own_compiler(tmp_path, readings, files, version):
    assert [*readings(Project(write_tree(tmp_path, files), THEN))][-1].version == version


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mvn"), reason="Maven is not installed")
def test_a_project_that_only_an_old_java_compiles_is_built_on_it(driver, tmp_path):
    test = JAVA_TEST.replace("BODY", 'new javax.xml.bind.JAXBException("");')
    pom = re.sub(r"<properties>.*</properties>", "", POM, flags=re.DOTALL)
    files = {"pom.xml": pom, ".java-version": "1.8", "src/test/java/calc/AddTest.java": test}
    checkout = driver.executor.open(driver.build(write_tree(tmp_path, files)))
    assert 'version "1.8' in driver.run(checkout, "java -version").output


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo"), reason="Cargo is not installed")
def test_a_crate_that_only_its_pinned_compiler_builds_is_built_on_it(driver, tmp_path):
    # Rust 1.80 began to warn of unknown conditions.
    source = "#![deny(warnings)]\n#[cfg(old)]\nmod old;\n#[test]\nfn it() {}\n"
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": source,
    }
    checkout = driver.executor.open(driver.build(write_tree(tmp_path, files | {"rust-toolchain": "1.79"})))
    assert driver.run(checkout, "rustc --version").output.startswith("rustc 1.79")


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_runner_that_only_a_workspaces_package_names_is_found(driver, tmp_path):
    files = {
        "package.json": '{"private": true, "workspaces": ["packages/*", "../*"]}',
        "packages/calc/package.json": '{"name": "calc", "scripts": {"test": "node --test"}}',
        "packages/calc/test/old.test.js": "require('node:test')('it', () => {});\n",
    }
    assert driver.build(write_tree(tmp_path, files)).recipe.runner == "node"


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("pnpm-workspace.yaml", "\ufeffpackages:\r\n  - 'libs/**'\r\n  - '!**/test/**'\r\n", ["a", "b"]),
        ("pnpm-workspace.yaml", "packages: ['libs/*', '!**/a/**']", ["b"]),
        ("pnpm-workspace.yaml", "packages: ['libs/*', '!**/libs/**']", []),
        ("package.json", '{"workspaces": ["libs/*", "!./libs/b"]}', ["a"]),
        ("pnpm-workspace.yaml", "catalog:\n  chalk: ^4\n", []),
        ("package.json", '{"workspaces": {"packages": ["libs/b", 1, "./libs/a/"]}}', ["b", "a"]),
        ("package.json", '{"workspaces": true}', []),
    ],
)
def test_each_package_managers_workspace_is_listed_in_order(tmp_path, file, text, expected):
    repo = write_tree(tmp_path, {file: text, "libs/b/package.json": "{}", "libs/a/package.json": "{}"})
    assert [folder.name for folder in node.members(Project(repo))] == expected


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"build.gradle": ""}, "gradle --offline test"),
        ({"build.gradle": "", "gradlew": ""}, "./gradlew --offline test"),
    ],
)
def test_gradle_is_called_through_its_wrapper_if_there_is_one(tmp_path, files, command):
    assert BUILT_IN["gradle"].command_for(write_tree(tmp_path, files)) == command


def test_tests_that_load_node_test_run_under_it_whatever_starts_them(tmp_path):
    files = {"package.json": '{"scripts": {"test": "borp"}}', "test/a.test.js": "require('node:assert')"}
    assert not BUILT_IN["node"].fit(write_tree(tmp_path, files))
    assert BUILT_IN["node"].fit(write_tree(tmp_path, {"test/b.test.mjs": "import test from 'node:test'"}))


@pytest.mark.parametrize("call", ["npm run unit", "yarn unit", "node --run unit"])
def test_a_script_that_the_test_script_runs_names_the_runner_and_its_settings(tmp_path, call):
    scripts = {"test": f"npm run lint && {call}", "unit": "jest -c unit.json", "bench": "vitest bench"}
    repo = write_tree(tmp_path, {"package.json": json.dumps({"scripts": scripts})})
    assert BUILT_IN["jest"].fit(repo) > BUILT_IN["vitest"].fit(repo)
    assert BUILT_IN["jest"].command_for(repo).endswith(" -c unit.json")


def test_cargo_tests_with_the_features_that_ci_does(tmp_path):
    first = next(others.cargo(Project(write_tree(tmp_path, workflow("cargo test --all-features")))))
    assert first.test_command == "cargo test --workspace --all-features"


def test_only_what_a_test_program_alone_is_built_from_is_a_test(tmp_path):
    lists = """add_library(xml xml.cpp checks.cpp)
    add_executable(tool main.cpp)
    add_executable(t xmltest.cpp checks.cpp)
    add_test(NAME t COMMAND t)
    add_test(NAME help COMMAND tool --help)"""
    files = {"CMakeLists.txt": lists, **dict.fromkeys(["main.cpp", "checks.cpp", "xmltest.cpp"], "")}
    assert cmake.test_paths(Project(write_tree(tmp_path, files))) == ["xmltest.cpp"]


def test_the_next_reading_is_tried_where_the_tests_cannot_load(driver, tmp_path):
    files = {**NEEDS_SIX, "requirements-test.txt": "pytest\n", **workflow("pip install six", "pytest")}
    built = driver.build(write_tree(tmp_path, files))
    assert (built.reading, "No module named 'six'" in built.trials[0]) == (1, True)
    assert "1 tests passed" in built.trials[1]


def test_the_proof_passes_over_tests_that_need_another_runtime(driver, tmp_path):
    files = {"tests/e2e/test_site.py": "import selenium\n", "tests/test_a.py": "def test_it():\n    pass\n"}
    (trial,) = driver.build(write_tree(tmp_path, files)).trials
    assert "pytest tests/test_a.py`, 1 tests passed" in trial


def test_an_install_without_scripts_still_runs_the_projects_own(tmp_path):
    repo = write_tree(tmp_path, {"package.json": '{"scripts": {"prepare": "tsc"}}'})
    loose = [one.install for one in node.readings(Project(repo)) if "--ignore-scripts" in one.install]
    assert ["npm run prepare" in install for install in loose] == [True, True]


def test_where_no_reading_works_the_error_names_the_cause_and_the_cure(driver, tmp_path):
    with pytest.raises(sources.BuildError, match=r"(?s)--install.*No module named 'six'"):
        driver.build(write_tree(tmp_path, NEEDS_SIX))


def test_a_lock_file_chooses_the_versions(driver, tmp_path):
    lock = 'version = 1\n\n[[package]]\nname = "six"\nversion = "1.15.0"\n'
    built = driver.build(write_tree(tmp_path, {"requirements.txt": "six\n", "uv.lock": lock}))
    said = driver.run(driver.executor.open(built), "python -c 'import six; print(six.__version__)'").output
    assert said == "1.15.0\n"


TAGGED = """[build-system]
requires = ["setuptools", "setuptools-scm"]
[project]
name = "calc"
dynamic = ["version"]
[tool.setuptools_scm]
"""


def tagged_twice(repo):
    """Returns a commit that lies between v1.6.0 and v2.0.0, and leaves it checked out."""
    commit(repo, "Start", {"pyproject.toml": TAGGED, "calc.py": ""})
    git(repo, "tag", "v1.6.0")
    base = commit(repo, "Go on", {"calc.py": "a = 1"})
    git(repo, "tag", "latest")
    commit(repo, "Fix", {"calc.py": "a = 2"})
    git(repo, "tag", "v2.0.0")
    git(repo, "checkout", "-q", base)
    git(repo, "config", "uploadpack.allowFilter", "true")
    return base


def test_a_project_that_takes_its_version_from_a_tag_gets_it_and_no_history(driver, tmp_path):
    tagged_twice(tmp_path)
    version = "python -c 'from importlib.metadata import version; print(version(\"calc\"))'"
    workspace = driver.executor.open(driver.build(tmp_path))
    assert driver.run(workspace, f"{version}; git log --all --format=%s").output == "1.6.0\nBase\n"


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_commit_comes_with_the_last_tag_before_it(driver, tmp_path, scheme):
    base = GitCommit(url=f"{scheme}{tmp_path}/clone", commit=tagged_twice(tmp_path / "clone"))
    (repo := tmp_path / "built/repo").parent.mkdir()
    sources.materialise(Recipe(git=base), repo, driver.settings)
    assert (sources.tag_of(repo), [*repo.parent.rglob("objects")]) == ("v1.6.0", [])


def test_a_commit_comes_with_its_date_and_its_clones_own_submodules(driver, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GIT_COMMITTER_DATE", THEN.isoformat())
    commit(secret := tmp_path / "secret", "Start", {"key": "1"})
    commit(repo := tmp_path / "repo", "Start", {"a": "1"})
    for name in ("present", "absent"):
        git(repo, "-c", "protocol.file.allow=always", "submodule", "add", secret, name)
    head = commit(repo, "Add", {})
    git(repo, "submodule", "deinit", "absent")
    (base := tmp_path / "built/repo").parent.mkdir()
    sources.materialise(Recipe(git=GitCommit(url=str(repo), commit=head)), base, driver.settings)
    assert [path.parent.name for path in base.glob("*/key")] == ["present"]
    assert (sources.date_of(base), "'absent'" in caplog.text, [*base.rglob(".git")]) == (THEN, True, [])


@pytest.mark.parametrize(
    ("url", "fetched"),
    [("../b.git", "https://host.invalid/o/b.git"), ("https://other.invalid/b", ""), ("file:///b", "")],
)
def test_a_submodule_is_fetched_only_from_its_parents_host(url, fetched):
    assert sources._submodule_url("https://host.invalid/o/a.git", "b", url) == fetched


@pytest.mark.skipif(not shutil.which("cargo"), reason="no cargo")
def test_an_edit_keeps_the_built_crates_and_builds_its_own_anew(driver, tmp_path):
    test = RUST.test("assert_eq!(add(2, 3), 5);")
    first, second = (
        driver.build(write_tree(tmp_path, {**RUST.files, RUST.source: source + test}))
        for source in (RUST.files[RUST.source], RUST.fixed)
    )
    assert ("1 failed" in first.trials[0], "0 failed" in second.trials[0]) == (True, True)
    crates = [
        next(one.image.folder.glob("caches/target/debug/deps/libitoa-*.rlib")) for one in (first, second)
    ]
    assert crates[0].samefile(crates[1])


@pytest.mark.skipif(not shutil.which("npm"), reason="no npm")
@pytest.mark.slow
def test_an_edit_keeps_the_node_modules(driver, tmp_path):
    package = json.dumps({"scripts": {"test": "node --test"}, "dependencies": {"ms": "2.1.3"}})
    built = [driver.build(write_tree(tmp_path, {"package.json": package, "a.js": text})) for text in "12"]
    modules = [one.image.repo / "node_modules/ms/index.js" for one in built]
    assert modules[0].samefile(modules[1])


@pytest.mark.slow
def test_env_shows_and_checks_what_is_inferred(alone, tmp_path):
    repo = write_tree(tmp_path / "repo", {**NEEDS_SIX, "requirements.txt": "six\n"})
    said = alone("env", repo)
    assert "uv pip install -r requirements.txt" in said and "1 tests passed" in said
    assert "No module named 'six'" in alone("env", repo, "--install", "uv pip install pytest", status=1)
