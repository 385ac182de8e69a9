"""The images that tests may ask for: ours, and those that stand in for public ones."""

import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from cluster.rig import building, host, published, swebench
from cluster.rig.layout import HERE, REPOSITORY
from execcritic.settings import load_settings
from execcritic.stack import downloads

VERSION = metadata.version("execcritic")
OURS = {f"execcritic-{target}:{VERSION}": target for target in ("supervisor", "agent", "harness")}
PAUSE, PYTHON, ALPINE_LIKE, KAFKA = "pause:1", "python:3.11", "alpine-like:latest", "apache/kafka:4.3.1"
NAMES = (PYTHON, ALPINE_LIKE, *OURS, KAFKA, *([swebench.IMAGE] if swebench.TASKS.exists() else []))


def build(name: str) -> str:
    """Builds the image unless it is up to date, and returns its id."""
    if name in OURS:
        return _ours(OURS[name])
    if name == KAFKA:
        return _stand_in("kafka", _add_kafka, (REPOSITORY / "execcritic/stack/jars.txt").read_bytes())
    if name == swebench.IMAGE:
        return _stand_in("swebench", swebench.add_parts, swebench.corpus_row()["environment"])
    target = name.partition(":")[0]
    return _published(target) if target in published.KINDS else _stand_in(target)


def names_of(name: str) -> list[str]:
    """Compose names our images with no tag."""
    return [name, f"execcritic-{OURS[name]}:latest"] if name in OURS else [name]


def _ours(target: str) -> str:
    """Builds a target of infra/Dockerfile. buildah takes long to find that nothing has changed."""

    def make(folder: Path) -> None:
        built = building.build(REPOSITORY / "infra/Dockerfile", target, REPOSITORY, BASE="localhost/slim")
        (folder / "id").write_text(built)

    context = [
        line[1:] for line in (REPOSITORY / ".dockerignore").read_text().split() if line.startswith("!")
    ]
    listed = host.run(
        "git", "ls-files", "-zco", "--exclude-standard", "infra/Dockerfile", *context, cwd=REPOSITORY
    )
    files = {
        name: (REPOSITORY / name).read_bytes() for name in listed.split("\0") if (REPOSITORY / name).is_file()
    }
    return (host.cached(f"images/{target}", (_stand_in("slim"), files), make) / "id").read_text()


def _stand_in(target: str, add: Callable[[Path], object] = Path.exists, recipe: object = None) -> str:
    """Builds a target of images/Containerfile. `add` puts more files in its context."""

    def make(folder: Path) -> None:
        add(context := shutil.copytree(HERE / "images", folder / "context"))
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", context)
        (folder / "id").write_text(building.build(context / "Containerfile", target, context))
        shutil.rmtree(context)

    files = [path.read_text() for path in sorted((HERE / "images").iterdir())]
    return (
        host.cached(f"images/{target}", (building.import_debian(), files, recipe), make) / "id"
    ).read_text()


def _published(kind: str) -> str:
    def make(folder: Path) -> None:
        published.add_origin(context := folder / "context")
        (folder / "id").write_text(building.build(file, kind, context))
        shutil.rmtree(context)

    file = HERE / "published.Containerfile"
    recipe = build(PYTHON), file.read_text(), Path(published.__file__).read_text()
    return (host.cached(f"images/{kind}", recipe, make) / "id").read_text()


def _add_kafka(context: Path) -> None:
    (context / "libs").mkdir()
    for jar in downloads.kafka_jars(load_settings()):
        shutil.copyfile(jar, context / "libs" / jar.name)
