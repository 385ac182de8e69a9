"""Builds an environment for Kubernetes: in a pod, whose changes to its image become the layer."""

import io
import os
from dataclasses import replace
from typing import IO

from pydantic import BaseModel

from execcritic_harness.environments import in_container, steps
from execcritic_harness.environments.environment import BuildRequest, Environment
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.containers import RegistryImage
from execcritic_harness.sandbox.interface import EXCHANGE, REPO, Outcome, SandboxError, SandboxJob
from execcritic_harness.sandbox.kubernetes.calls import KEEP, FailedError, Files, call
from execcritic_harness.sandbox.kubernetes.jobs import MEASURE, run_as_root
from execcritic_harness.sandbox.kubernetes.pod import Pod, PullError

LAYER_FILE, SETUP_FILE = "layer.tar", "setup.json"
MAX_LAYER_BYTES = 4 << 30

_INSPECT = """
for name in setpriv tar gzip find awk timeout; do
  command -v $name > /dev/null || { echo "The image lacks $name."; exit 1; }
done
printf %s "$image_folder" >&5"""

# A file has changed when its time of change, size or type has.
_LIST = r"""export LC_ALL=C TMPDIR=$PWD
list() {
  find / -xdev \( -path /proc -o -path /sys -o -path /dev -o -path /run \) -prune \
    -o ! -type s -printf '%C@ %s %y%p\0' | sort -z
}
typed() { cut -zd ' ' -f 3- "$1" | sort -z; }
"""
_PACK = f"""set -eo pipefail
rm -rf {in_container.UV} /root/.cache/uv /root/.cache/pip
list > after
comm -z23 <(typed ../before) <(typed after) | cut -zc 2- > removed
comm -z13 ../before after | cut -zd ' ' -f 3- | cut -zc 3- | sed -z '/^$/d' | sort -z > changed
tar -C / --format=posix --numeric-owner --null --no-recursion -T changed -cf files.tar
gzip -1 < files.tar > files.tar.gz
tar -cf ../{LAYER_FILE} removed files.tar.gz
writable=$({MEASURE}|| true)
echo "$(($(stat -c %s files.tar) / 1024 + writable))" >&5"""
_UNPACK = f"""set -e
tar -xf {LAYER_FILE}
rm -rf {LAYER_FILE} {REPO}/.git
xargs -0r rm -rf -- < removed
tar -C / --numeric-owner -xpzf files.tar.gz
"""


class Setup(BaseModel):
    script: str
    """Turns a new pod into Base, in a folder that holds the layer."""
    disk_mb: int


class _PodBuildContext:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod

    async def run(self, job: SandboxJob) -> Outcome:
        return await run_as_root(self._pod, job)

    async def call(self, script: str, files: Files | None = None) -> bytes:
        await call(self._pod, script, files or {}, self._pod.limits.build_seconds, said := io.BytesIO())
        return said.getvalue()

    async def put(self, tar: IO[bytes]) -> None:
        await self.call("tar -C / -xpf files.tar", {"files.tar": tar})

    async def get(self, path: str, into: IO[bytes], limit: int) -> bool:
        folder, name = os.path.split(path)
        await self.call(f"tar -C {folder} -cf ../wrapped.tar {name}")
        return await self.take(f"{KEEP}/wrapped.tar", into, limit)

    async def take(self, path: str, into: IO[bytes], limit: int) -> bool:
        if (size := int(await self.call(f"stat -c %s {path} >&5"))) > limit:
            return False
        await call(self._pod, f"cat {path} >&5 && rm {path}", {}, self._pod.limits.build_seconds, into)
        if into.tell() != size:
            raise SandboxError(f"only {into.tell()} of {size} bytes came out of the pod")
        into.seek(0)
        return True


async def build_in_pod(request: BuildRequest, pod: Pod) -> Environment:
    """Starts the pod, installs Base in it, and keeps what changed in the request's folder."""
    name = await in_container.choose_image(request)
    try:
        await pod.start(name, base_mb=None)
        built = await _build(_PodBuildContext(pod), request, RegistryImage(request.folder, reference=name))
    except PullError as error:
        raise BuildError(f"{error}. Check the name, and `image_pull_secrets`.") from None
    except FailedError as error:
        raise BuildError(f"cannot build in a pod of {name}: {error}") from None
    finally:
        await pod.remove()
    return replace(built, image=RegistryImage(request.folder, built.image.env, pinned(name, pod.image_id)))


def pinned(name: str, image_id: str) -> str:
    """Adds a pulled image's digest to its name, because the layer fits one image and a tag can move."""
    repository, _, digest = image_id.partition("@")
    pulled = digest and repository.rpartition("/")[2] == name.rpartition("/")[2].partition(":")[0]
    return f"{name}@{digest}" if pulled else name


async def _build(context: _PodBuildContext, request: BuildRequest, image: RegistryImage) -> Environment:
    recipe, seconds = request.recipe, request.settings.sandbox.build_seconds
    workdir = os.fsdecode(await context.call(_INSPECT))
    # Each pod moves the repository for itself, which keeps what is installed inside it out of the layer.
    relocate = in_container.relocation(recipe.image, workdir)
    job = SandboxJob(f"env -0 > {EXCHANGE}/env\n{relocate}", seconds, fetch=("env",))
    listing = (await steps.succeed(context.run, f"finding the repository in {image.reference}", job)).files[
        "env"
    ]
    await context.call(f"{_LIST}list > ../before")
    stock = replace(image, env=in_container.variables(listing))
    built = await in_container.provision(context, request, stock, workdir)
    kilobytes = int(await context.call(_LIST + _PACK))
    with (image.folder / LAYER_FILE).open("wb") as layer:
        if not await context.take(f"{KEEP}/{LAYER_FILE}", layer, MAX_LAYER_BYTES):
            raise BuildError(
                f"the install adds over {MAX_LAYER_BYTES >> 30} GiB to {image.reference}. "
                "Give the task an image that holds its dependencies."
            )
    setup = Setup(script=f"{relocate}\n{_UNPACK}{in_container.HAND_OVER}", disk_mb=2 * kilobytes // 1024 + 1)
    (image.folder / SETUP_FILE).write_text(setup.model_dump_json())
    return built
