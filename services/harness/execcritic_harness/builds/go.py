"""The Go modules that a patch changes. They are only fetched: `go test` then reads the patch's go.mod."""

import re
import shlex
from dataclasses import replace

from execcritic_harness.builds.change import Change
from execcritic_harness.environments.updates import DependencyUpdate, UninstallableError, swapping

_REQUIRED = re.compile(r"(?m)^(?:require)?[ \t]*(\w[\w.~-]*(?:/\w[\w.~-]*)*)[ \t]+(v\d[\w.+-]*)")
_MAJOR = re.compile(r"/v\d+$")


def update(change: Change) -> DependencyUpdate:
    before, after = (set(_REQUIRED.findall(tree.text("go.mod"))) for tree in change.trees)
    if not (new := sorted(after - before)):
        return DependencyUpdate()
    own = {_MAJOR.sub("", name) for name in re.findall(r"(?m)^module\s+(\S+)", change.before.text("go.mod"))}
    if itself := own.intersection(_MAJOR.sub("", name) for name, _ in new):
        raise UninstallableError(f"{min(itself)} is the project itself.")
    # Without `direct`, Go asks only its proxy, and never the host in a module's name.
    command = f"""export GOPROXY=$(go env GOPROXY | sed -E 's/[,|]?direct//') GONOPROXY=none GOVCS='*:off'
go mod edit {shlex.join(f"-require={name}@{version}" for name, version in new)}
GOFLAGS=-mod=mod go mod download all"""
    made = swapping([name for name, _ in new], "go", {}, ["go.mod", "go.sum"], command)
    return replace(made, checked_by_runner=True)
