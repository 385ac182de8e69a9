"""`execcritic doctor`: what is missing and how to get it, and proof that the broker keeps the roles apart."""

import asyncio
import shutil
import uuid
from collections.abc import Awaitable, Callable

from execcritic.agent.preflight import check_models
from execcritic.bus.audit import audit
from execcritic.client.connect import connect_existing
from execcritic.errors import InputError, OperationalError, as_operational, require_space
from execcritic.private import make_own_folders
from execcritic.protocol.names import Role
from execcritic.settings import Settings
from execcritic.stack import downloads
from execcritic.stack.local import KAFKA, UP, Stack
from execcritic.v1.services_pb2 import GetHarnessStatusRequest
from execcritic_cli.render.terminal import say


async def examine(settings: Settings) -> bool:
    """True if every check passed."""
    doctor = _Doctor(settings)
    checks: dict[str, Callable[[], Awaitable[str]]] = {
        "disk": doctor.disk,
        "programs": doctor.programs,
        "sandbox": doctor.sandbox,
        "java": doctor.java,
        "kafka": doctor.jars,
        "model": doctor.model,
        "services": doctor.services,
        "roles": doctor.roles,
    }
    if settings.cluster:
        # Its client needs no sandbox, Java or broker of its own.
        checks = {"services": doctor.services}
    passed = True
    for name, check in checks.items():
        try:
            say(f"ok    {name:<9} {await check()}")
        except (InputError, OperationalError, OSError) as error:
            say(f"FAIL  {name:<9} {error if isinstance(error, InputError) else as_operational(error)}", "red")
            passed = False
    return passed


class _Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def disk(self) -> str:
        folders = (self._settings.home, self._settings.cache)
        require_space(*folders)
        make_own_folders(self._settings)
        return "; ".join(
            f"{shutil.disk_usage(folder).free / 2**30:.1f} GiB free for {folder}" for folder in folders
        )

    async def programs(self) -> str:
        packages = {"git": "git", "patch": "patch", "setpriv": "util-linux"}
        if missing := [name for name in packages if not shutil.which(name)]:
            raise OperationalError(
                f"not on PATH: {', '.join(missing)}. Install {', '.join(packages[n] for n in missing)}."
            )
        return ", ".join(packages)

    async def sandbox(self) -> str:
        # A client of a cluster runs on any system, so it must not load the sandboxes.
        from execcritic_harness.offline.check import check_harness

        return await check_harness(self._settings)

    async def java(self) -> str:
        return str(downloads.java(self._settings))

    async def jars(self) -> str:
        return f"{len(downloads.kafka_jars(self._settings))} jars match their SHA-256"

    async def model(self) -> str:
        settings = self._settings
        named: dict[Role, str | None] = {"test": settings.test_model, "repair": settings.repair_model}
        roles = [
            role for role, name in named.items() if name or settings.model or settings.endpoint(role).url
        ]
        if not roles:
            return "not checked; give --model and --model-url to check one"
        await check_models(settings, roles)
        return "its server answers"

    async def services(self) -> str:
        stack = Stack(self._settings, UP)
        if self._settings.cluster:
            async with connect_existing(self._settings) as harness:
                # Health is open to all, so only another call shows that the token is right.
                await harness.stub.GetHarnessStatus(GetHarnessStatusRequest(), timeout=10)
            return f"serving: the harness at {harness.address}"
        if not any(child.process() for child in stack.children.values()):
            return "none are up; each command starts its own"
        names = [name for name in stack.addresses if name != KAFKA]
        if down := [name for name in names if not await stack.healthy(name, seconds=3)]:
            raise OperationalError(f"not serving: {', '.join(down)}. Run `execcritic up` again.")
        return f"serving: {', '.join(names)}"

    async def roles(self) -> str:
        shared, own = Stack(self._settings, UP), Stack(self._settings, f"doctor-{uuid.uuid4().hex[:8]}")
        stack = shared if shared.running else own
        try:
            if stack is own:
                await own.start([], die_with_parent=True)
            probes = await asyncio.to_thread(audit, stack.login)
        finally:
            own.stop(keep=False)
        if broken := [probe for probe in probes if not probe.holds]:
            said = "; ".join(f"{p.user} tried to {p.action} {p.target}: {p.outcome}" for p in broken)
            if any(probe.answered for probe in broken):
                raise OperationalError(f"{said}. Restore the broker's ACLs to the rights table.")
            raise OperationalError(f"{said}. The broker did not answer, so nothing is proven. Try again.")
        refused = sum(not probe.allowed for probe in probes)
        allowed = len(probes) - refused
        return f"the broker refused all {refused} forbidden attempts, and allowed the other {allowed}"
