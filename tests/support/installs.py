"""What pyproject.toml declares, and this environment as it would be with no extra installed."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEFAULT = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
OUR_PACKAGES = [ROOT / path for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def brought_by(requirements):
    """Returns the distributions that installing these would bring here, themselves included."""
    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        for extra in {"", *wanted.extras}:
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, metadata.requires(wanted.name) or ())
                waiting += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def without_extras(folder):
    """Returns variables under which Python can import only what `pip install .` would install."""
    kept = brought_by(DEFAULT) | {"execcritic"}
    hidden = [
        module
        for module, providers in metadata.packages_distributions().items()
        if not kept & set(map(canonicalize_name, providers))
    ]
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        f"import sys\nfor name in {hidden}:\n    sys.modules.setdefault(name, None)\n"
    )
    return {"PYTHONPATH": str(folder)}
