"""All that a runner's or a sandbox's plug-in needs to import. See docs/guides/extend/."""

from execcritic.runners.catalog import Profile
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.in_container import HAND_OVER, BuildContext, choose_image, provision
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.environments.toolchains import Program, Toolchain
from execcritic_harness.languages.layouts import InlineTests, Layout
from execcritic_harness.runners.report import Failure, Record, Report, Status
from execcritic_harness.runners.runner import REPORT, Invocation, Launch, Runner, append_to, command_line
from execcritic_harness.sandbox.backend import Sandbox
from execcritic_harness.sandbox.bubblewrap.sandbox import Bubblewrap
from execcritic_harness.sandbox.containers import TRUSTED_GID, RegistryImage
from execcritic_harness.sandbox.interface import (
    CACHES,
    EXCHANGE,
    MAX_FETCH_BYTES,
    REPO,
    UID,
    Image,
    Outcome,
    SandboxError,
    SandboxJob,
    Workspace,
    env_of,
    script_of,
)

__all__ = [
    "CACHES",
    "EXCHANGE",
    "HAND_OVER",
    "MAX_FETCH_BYTES",
    "REPO",
    "REPORT",
    "TRUSTED_GID",
    "UID",
    "Bubblewrap",
    "BuildContext",
    "BuildError",
    "BuildRequest",
    "Environment",
    "Failure",
    "Image",
    "InlineTests",
    "Invocation",
    "Launch",
    "Layout",
    "Outcome",
    "Profile",
    "Program",
    "Record",
    "RegistryImage",
    "Report",
    "Runner",
    "Sandbox",
    "SandboxError",
    "SandboxJob",
    "Status",
    "Toolchain",
    "Workspace",
    "append_to",
    "choose_image",
    "command_line",
    "env_of",
    "provision",
    "script_of",
]
