"""The crates that a patch changes. They are only fetched: `cargo test` then reads the patch's manifests."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from execcritic_harness.builds.change import Change
from execcritic_harness.environments.updates import DependencyUpdate, UninstallableError
from execcritic_harness.sandbox.interface import EXCHANGE

_TABLES = ("dependencies", "build-dependencies")
_WORD = re.compile(r"[\w.^~<>=*,+/? -]*", re.ASCII)


class _Crate(NamedTuple):
    package: str
    version: str
    default_features: bool = False
    features: tuple[str, ...] = ()

    def manifest(self) -> bytes:
        """Returns the manifest of an empty crate that needs only this one, since two of them may not fit
        together.
        """
        head = (
            '[package]\nname = "execcritic"\nversion = "0.0.0"\n[lib]\npath = "lib.rs"\n[dependencies.it]\n'
        )
        lines = (f"{key.replace('_', '-')} = {json.dumps(value)}\n" for key, value in self._asdict().items())
        return (head + "".join(lines)).encode()


def update(change: Change) -> DependencyUpdate:
    wanted = sorted({*_required(change), *_locked(change)})
    own = change.before.toml("Cargo.toml").get("package", {}).get("name")
    for crate in wanted:
        if crate.package == own:
            raise UninstallableError(f"{own} is the project itself.")
        if not all(map(_WORD.fullmatch, (crate.package, crate.version, *crate.features))):
            raise UninstallableError(f"{crate.package[:200]!r} is not a crate's name with versions.")
    files = {f"crate{number}": crate.manifest() for number, crate in enumerate(wanted)}
    script = "\n".join(
        f'cd "$(mktemp -d)"; cp {EXCHANGE}/{name} Cargo.toml; cargo fetch -q' for name in files
    )
    return DependencyUpdate(
        sorted({crate.package for crate in wanted}), script, files, checked_by_runner=True
    )


def _required(change: Change) -> Iterator[_Crate]:
    for path in change.named("Cargo.toml"):
        before, after = (list(_dependencies(tree.toml(path))) for tree in change.trees)
        for name, spec in (entry for entry in after if entry not in before):
            if {"git", "registry", "registry-index"} & spec.keys():
                raise UninstallableError(f"{name[:200]!r} is not a crate's name with versions.")
            if "version" in spec and "path" not in spec:
                default, features = spec.get("default-features") is not False, spec.get("features", ())
                yield _Crate(spec.get("package", name), spec["version"], default, tuple(features))


def _locked(change: Change) -> Iterator[_Crate]:
    for path in change.named("Cargo.lock"):
        before, after = (
            {(one["name"], one["version"]) for one in tree.toml(path).get("package", ()) if "source" in one}
            for tree in change.trees
        )
        yield from (_Crate(name, f"={version}") for name, version in after - before)


def _dependencies(manifest: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for owner in (manifest, manifest.get("workspace", {}), *manifest.get("target", {}).values()):
        for name, spec in (entry for table in _TABLES for entry in owner.get(table, {}).items()):
            yield name, {"version": spec} if isinstance(spec, str) else spec
