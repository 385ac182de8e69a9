"""The ways to install a project in Go, Rust, Java, Ruby or PHP."""

import re
import shlex
from collections.abc import Iterator
from itertools import product

from execcritic_harness.environments.readings.project import Project, Reading
from execcritic_harness.sandbox.interface import CACHES

# Surefire fetches its JUnit provider only once it has a test class to look into.
_NO_TESTS = "'-Dtest=*#none' -Dsurefire.failIfNoSpecifiedTests=false -DfailIfNoTests=false"
_NO_CHECKS = " ".join(f"-D{plugin}.skip" for plugin in ("enforcer", "rat", "checkstyle", "spotless.check"))
_MAVEN = "3.9.9"
_MVN = f"{CACHES}/apache-maven-{_MAVEN}/bin/mvn"
_FETCH_MAVEN = (
    f"(cd {CACHES} && mvn -B -q dependency:copy -Dartifact=org.apache.maven:apache-maven:{_MAVEN}:tar.gz:bin "
    "-DoutputDirectory=. && tar -xzf apache-maven-*.tar.gz)"
)
# A Java that is fetched knows nothing of the authorities that the machine trusts.
_STORE = "/etc/ssl/certs/java/cacerts"
_TRUST = f"{{ [ ! -e {_STORE} ] || export JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore={_STORE}; }} && "
_JAVA_SINCE = ((2026, "25"), (2024, "21"), (2022, "17"), (2019, "11"), (0, "8"))
_RUST = re.compile(r"""(?m)^(?:channel *= *["'])?(1\.\d{1,3}(?:\.\d{1,2})?)\b""")


def go(project: Project) -> Iterator[Reading]:
    compile_tests = "{ go test -run '^$' ./... || true; }"
    yield Reading(f"go mod download && {compile_tests}")
    # A tool in go.mod may be out of reach, and no test imports it.
    yield Reading(compile_tests)


def cargo(project: Project) -> Iterator[Reading]:
    """Yields the features that CI tests with, then ever less, and then the compiler that it pins."""
    every = any("--all-features" in words for words in project.ci_arguments("cargo", "test"))
    for command in ["cargo test --workspace --all-features"] * every + ["cargo test --workspace"]:
        yield Reading(f"cargo fetch && {command} --no-run", test_command=command)
    older = "export CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback"
    yield Reading(f"{older} && cargo test --no-run", test_command="cargo test")
    if pinned := _RUST.search(project.text("rust-toolchain.toml") or project.text("rust-toolchain")):
        yield Reading(f"{older} && cargo test --no-run", pinned[1], "cargo test")


def maven(project: Project) -> Iterator[Reading]:
    """Yields the whole build; then with a recent Maven; without checks; its main module; and on its Java."""
    modules = re.findall(r"<module>\s*([\w./-]+)\s*</module>", project.text("pom.xml"))
    sizes = {name: len(list(project.repo.glob(f"{name.strip('/')}/src/test/**/*.java"))) for name in modules}
    main = [f" -pl {max(sizes, key=sizes.__getitem__)} -am"] if sizes else []
    yield Reading(f"mvn -B -q test {_NO_TESTS}")
    for options in ("", f" {_NO_CHECKS}", *(f"{one} {_NO_CHECKS}" for one in main)):
        install = f"{_FETCH_MAVEN} && {_MVN} -B -q test{options} {_NO_TESTS}"
        yield Reading(install, test_command=f"{_MVN} -B -o test{options}")
    for version in _java_versions(project):
        yield Reading(f"{_TRUST}mvn -B -q test {_NO_TESTS}", version)


def gradle(project: Project) -> Iterator[Reading]:
    """Yields the project's wrapper; the machine's Gradle; and the first on its Java."""
    programs = gradle_programs(project)
    for program, version in [*product(programs, [""]), *product(programs[:1], _java_versions(project))]:
        # Only `test` fetches all that tests need.
        install = f"{program} -q testClasses && {{ {program} -q --continue test --tests none || true; }}"
        yield Reading(_TRUST * bool(version) + install, version, f"{program} --offline test")


def gradle_programs(project: Project) -> list[str]:
    return ["./gradlew"] * project.has("gradlew") + ["gradle"]


def _java_versions(project: Project) -> list[str]:
    """Returns the major version that the project pins, or else the long-term release of its date."""
    for name, start in ((".java-version", ""), (".sdkmanrc", "java *= *"), (".tool-versions", "java +")):
        if pinned := re.search(rf"(?m)^{start}(?:[a-z][\w-]*?-)?(?:1\.)?(\d{{1,2}})\b", project.text(name)):
            return [pinned[1]]
    return [version for year, version in _JAVA_SINCE if project.date and project.date.year >= year][:1]


def ruby(project: Project) -> Iterator[Reading]:
    """Yields the whole bundle; the groups that tests need; and then the machine's own gems."""
    if project.has("Gemfile"):
        bundle = "{ bundle install --local || bundle install; }"
        yield Reading(bundle)
        lines = re.findall(r"(?m)^\s*group\b.*", project.text("Gemfile"))
        if others := sorted({name for line in lines for name in re.findall(r"[ (]:(\w+)", line)} - {"test"}):
            yield Reading(f"bundle config set --local without {shlex.join(others)} && {bundle}")
    yield Reading("true", bare=True)


def php(project: Project) -> Iterator[Reading]:
    """Yields the project's packages; the same on a PHP that they do not list; and the machine's PHPUnit."""
    if project.has("composer.json"):
        yield Reading("composer install -n --no-progress")
        yield Reading("composer install -n --no-progress --ignore-platform-reqs")
        yield Reading("composer dump-autoload --dev --ignore-platform-reqs", test_command="phpunit")
    yield Reading("true", test_command="phpunit")
