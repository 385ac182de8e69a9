"""Notes, as Base is built, what a later build of a patch will need to know and cannot fetch."""

import shlex
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pydantic import TypeAdapter

from execcritic_harness.builds import backends
from execcritic_harness.builds.change import PatchedTree
from execcritic_harness.environments.environment import Environment, PythonProject
from execcritic_harness.sandbox.interface import EXCHANGE, Outcome, SandboxJob

PING_SECONDS = 20

_PROJECTS = TypeAdapter(list[PythonProject])


def ping(environment: Environment) -> str:
    """Returns shell that succeeds if the package index answers."""
    fetch = "uv pip install --target ." if backends.has_uv(environment) else "python -m pip download"
    pings = [one.ping for one in environment.toolchains if one.ping] or [
        f"{fetch} -q --no-cache-dir --no-deps six"
    ]
    return f'cd "$(mktemp -d)" && timeout {PING_SECONDS} bash -c {shlex.quote(" && ".join(pings))}'


async def survey(
    run: Callable[[SandboxJob], Awaitable[Outcome]], draft: Environment, seconds: int
) -> Environment:
    """Finds Base's Python packages and whether the index answers. A failure only prevents rebuilds."""
    script = f"""({ping(draft)} && touch {EXCHANGE}/online) &
{backends.PACKAGES} projects > {EXCHANGE}/found && mv {EXCHANGE}/found {EXCHANGE}/projects
wait"""
    found = (await run(SandboxJob(script, seconds, files=backends.FILES, fetch=("online", "projects")))).files
    projects = _PROJECTS.validate_json(found.get("projects", b"[]"))
    environment = replace(draft, online="online" in found, projects=projects)
    for project in projects:
        if environment.online and backends.is_isolated(environment, project):
            await run(_fetching_requirements(environment, project, seconds))
    return environment


def _fetching_requirements(environment: Environment, project: PythonProject, seconds: int) -> SandboxJob:
    """Returns a job that fetches a project's build requirements, and those that its backend adds."""
    tree = PatchedTree(environment, {})
    listed = "".join(f"{line}\n" for line in backends.build_system(project, tree)["requires"])
    script = f"""{backends.install_requirements(environment, project, f"{EXCHANGE}/listed")} || exit
{backends.call("requires", project, tree)}
[ ! -s {EXCHANGE}/answer ] || {backends.install_requirements(environment, project, f"{EXCHANGE}/answer")}"""
    return SandboxJob(script, seconds, files={**backends.FILES, "listed": listed.encode()})
