"""The toolchains beside Python: where their caches go, how to fill them, and how to find them on the host."""

import glob
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from execcritic_harness.environments.readings import cmake, node, others
from execcritic_harness.environments.readings.project import Project, Reading
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.interface import CACHES

_CHILD_POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>ping</artifactId><parent><groupId>org.junit"
    "</groupId><artifactId>junit-bom</artifactId><version>5.11.4</version></parent></project>"
)
_SYSTEM = ("/", "/usr", "/usr/local")


@dataclass(frozen=True)
class Program:
    """A program of the host's that may be installed outside /usr."""

    name: str
    root: str
    """Shell that prints the folder above its `bin`. Asking the program sees through version managers."""
    parts: Sequence[str] = (".",)
    """Globs of what it needs, from there. A file that can hold credentials is left out."""
    variable: str = ""
    """A variable that is set to that folder, such as JAVA_HOME."""
    optional: bool = False
    package: str = ""
    """Its name on conda-forge, which has the version that a reading asks of a toolchain's first program."""


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """What a language other than Python needs in order to build a project and run its tests."""

    image: str
    """The container image on which Docker and Kubernetes build a Base that has none."""
    versioned_image: str = ""
    """That image for a reading that asks for a version, with `{}` in its place."""
    programs: Sequence[Program] = ()
    """What bubblewrap must show of the host, beside /usr."""
    manifest: str = ""
    """A glob of the file at the root of a project that uses it."""
    install: Callable[[Path], str] = lambda repo: "true"
    """Returns shell that fetches the dependencies and builds the tests, so that a run needs no network."""
    readings: Callable[[Project], Iterable[Reading]] | None = None
    """Yields several installs to try in turn, in place of `install`."""
    caches: Mapping[str, str] = field(default_factory=dict)
    """Variables for the install and for every run. What the install leaves under CACHES is kept."""
    offline: Mapping[str, str] = field(default_factory=dict)
    """Variables for runs alone."""
    ping: str = ""
    """Shell that fetches something small from its package index, in an empty folder."""


@dataclass(frozen=True)
class Found:
    paths: list[Path]
    bins: list[str]
    env: dict[str, str]


def _above(name: str) -> str:
    return f'dirname "$(dirname "$(readlink -e "$(command -v {name})")")"'


_JAVA = Program(
    "java",
    "java -XshowSettings:properties -version 2>&1 | sed -n 's/ *java.home = //p'",
    (".", "/etc/java*"),
    "JAVA_HOME",
    package="openjdk",
)
GO = Toolchain(
    manifest="go.mod",
    programs=[Program("go", "go env GOROOT")],
    image="golang:1",
    readings=others.go,
    caches={"GOMODCACHE": f"{CACHES}/go-mod", "GOCACHE": f"{CACHES}/go-build"},
    offline={"GOPROXY": "off"},
    ping="GOMODCACHE=$PWD/cache go list -m golang.org/x/sync@v0.7.0",
)
CARGO = Toolchain(
    manifest="Cargo.toml",
    programs=[Program("cargo", "rustc --print sysroot", package="rust")],
    image="rust:1",
    versioned_image="rust:{}",
    readings=others.cargo,
    caches={"CARGO_HOME": f"{CACHES}/cargo", "CARGO_TARGET_DIR": f"{CACHES}/target"},
    offline={"CARGO_NET_OFFLINE": "true"},
    ping="cargo init --vcs none --name ping && echo 'itoa = \"1\"' >> Cargo.toml && cargo generate-lockfile",
)
MAVEN = Toolchain(
    manifest="pom.xml",
    programs=[
        _JAVA,
        Program(
            "mvn",
            "mvn -B -v | sed -n 's/^Maven home: //p'",
            ("bin", "boot", "lib", "conf/logging", "/etc/maven/m2.conf", "/etc/maven/logging"),
        ),
    ],
    image="maven:3",
    versioned_image="maven:3-eclipse-temurin-{}",
    readings=others.maven,
    caches={"MAVEN_OPTS": f"-Dmaven.repo.local={CACHES}/maven"},
    ping=f"echo '{_CHILD_POM}' > pom.xml && mvn -B -q -Dmaven.repo.local=cache validate",
)
GRADLE = Toolchain(
    manifest="[bs]*.gradle*",
    programs=[_JAVA, Program("gradle", _above("gradle"), ("bin", "lib"), optional=True)],
    image="gradle:8",
    versioned_image="gradle:jdk{}",
    readings=others.gradle,
    caches={"GRADLE_USER_HOME": f"{CACHES}/gradle", "GRADLE_OPTS": "-Dorg.gradle.daemon=false"},
)
NODE = Toolchain(
    manifest="package.json",
    programs=[
        Program(
            "node",
            "node -p 'path.resolve(process.execPath, `../..`)'",
            ("bin", "lib", "include"),
            package="nodejs",
        )
    ],
    image="node:lts",
    versioned_image="node:{}",
    readings=node.readings,
    caches={
        "NPM_CONFIG_UPDATE_NOTIFIER": "false",
        "NPM_CONFIG_AUDIT": "false",
        "YARN_NODE_LINKER": "node-modules",
    },
    offline={"NPM_CONFIG_OFFLINE": "true"},
    ping="npm view --cache . ms@2.1.3 version",
)
CMAKE = Toolchain(
    manifest="CMakeLists.txt",
    programs=[Program("cmake", _above("cmake"), ("bin", "lib", "share/cmake*"))],
    image="gcc:14",
    readings=cmake.readings,
)
RUBY = Toolchain(
    manifest="Gemfile",
    programs=[Program("ruby", "ruby -e 'puts RbConfig::CONFIG[%q(prefix)]'", (".", "/var/lib/gems"))],
    image="ruby:3",
    readings=others.ruby,
    caches={"GEM_HOME": f"{CACHES}/gems"},
)
PHP = Toolchain(
    manifest="composer.json",
    programs=[Program("php", "php -r 'echo dirname(PHP_BINARY, 2);'", (".", "/etc/php"))],
    image="composer:2",
    readings=others.php,
)
BUILT_IN = (GO, CARGO, MAVEN, NODE, CMAKE)
"""Those whose manifest alone shows a project's language. Any project may have a Gemfile for its docs."""
INFERRED = (GO, CARGO, MAVEN, GRADLE, NODE, CMAKE, PHP, RUBY)
"""A repository with several manifests gets the first runner that fits."""


def find(toolchain: Toolchain) -> Found:
    """Finds a toolchain's programs on the host. Raises BuildError."""
    found = Found([], [], {})
    for program in toolchain.programs:
        # From the root, so that no file of the project's can choose what runs on the host.
        asked = subprocess.run(
            ["sh", "-c", program.root], cwd="/", capture_output=True, text=True, check=False
        )
        root = Path(asked.stdout.strip())
        if not (root.is_absolute() and (root / "bin" / program.name).exists()):
            if program.optional:
                continue
            raise BuildError(f"the task needs `{program.name}`, which is not on PATH. Install it.")
        parts = [part for part in program.parts if part.startswith("/") or str(root) not in _SYSTEM]
        found.paths.extend(root / path for part in parts for path in glob.glob(part, root_dir=root))
        if str(root) not in _SYSTEM:
            found.bins.append(str(root / "bin"))
        if program.variable:
            found.env[program.variable] = str(root)
    return found
