"""A stand-in for a scheduler and a kubelet behind a real API server, for machines where no pod can start.

It follows pods through the API, and serves `exec` to the API server in version 4 of the streaming protocol.
A container really runs its command, as root with the capabilities asked for, in namespaces of its own under
bubblewrap. Images share the host's /usr. Only a build has the network, as under the chart's policies.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass, field

import aiohttp
import psutil
from aiohttp import web

from execcritic.files import remove
from execcritic.stack.processes import free_addresses
from support.images import bare_image

NAME = "stand-in"
PIPE = asyncio.subprocess.PIPE


@dataclass
class Container:
    pid: int
    env: dict
    folder: str
    confine: list
    execs: list = field(default_factory=list)

    def memory_bytes(self):
        total = 0
        for pid in (self.pid, *self.execs):
            with contextlib.suppress(psutil.Error):
                total += sum(p.memory_info().rss for p in psutil.Process(pid).children(recursive=True))
        return total


class Node:
    def __init__(self, folder, apiserver, bwrap):
        self.folder, self.api, self.bwrap = folder, apiserver, bwrap
        self.registry, self.containers, self.fates, self.tasks = {}, {}, {}, {}
        self.enforces_policies = True
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        asyncio.run_coroutine_threadsafe(self._open(), self.loop).result()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._close(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()

    def publish(self, name, **config):
        """Puts a bare Debian-like image in the registry, and returns its root."""
        self.registry[name] = (bare_image(self.folder), {"Env": ["PATH=/usr/sbin:/usr/bin"], **config})
        return self.registry[name][0]

    def evict(self, name, message):
        self.fates[name] = {"reason": "Evicted", "message": message}

    async def _open(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.api.authority.issue_cert("127.0.0.1").configure_cert(tls)
        app = web.Application()
        app.router.add_get("/exec/{namespace}/{pod}/{container}", self._exec)
        self.runner, port = (
            web.AppRunner(app, shutdown_timeout=1),
            int(free_addresses(1)[0].partition(":")[2]),
        )
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", port, ssl_context=tls).start()
        self.session = aiohttp.ClientSession(
            self.api.url,
            headers={"Authorization": f"Bearer {self.api.token}"},
            connector=aiohttp.TCPConnector(ssl=self.api.context),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=1 << 20,
        )
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        await self._call("POST", "/api/v1/nodes", {"metadata": {"name": NAME}, "status": status})
        self.tasks[None] = asyncio.create_task(self._follow())

    async def _close(self):
        for task in self.tasks.values():
            task.cancel()
        await asyncio.gather(*self.tasks.values(), return_exceptions=True)
        await self.runner.cleanup()
        await self.session.close()

    async def _call(self, method, path, body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        async with self.session.request(method, path, json=body, headers={"Content-Type": kind}) as reply:
            assert reply.ok or reply.status in (404, 409), await reply.text()

    async def _follow(self):
        query = {"watch": "true", "labelSelector": "execcritic/purpose"}
        while True:
            async with self.session.get("/api/v1/pods", params=query) as changes:
                async for line in changes.content:
                    change = json.loads(line)
                    pod, name = change["object"], change["object"]["metadata"].get("name")
                    if change["type"] == "DELETED" or "deletionTimestamp" in pod["metadata"]:
                        self.fates[name] = "deleted"
                    elif name not in self.tasks:
                        self.tasks[name] = asyncio.create_task(self._live(pod))

    async def _live(self, pod):
        name, (spec,) = pod["metadata"]["name"], pod["spec"]["containers"]
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name}"
        image = spec["image"].partition("@")[0]
        digest = f"{image.partition(':')[0]}@sha256:{hashlib.sha256(image.encode()).hexdigest()}"

        async def tell(phase, state, **more):
            about = {
                "name": spec["name"],
                "image": image,
                "imageID": digest,
                "ready": False,
                "restartCount": 0,
            }
            status = {"phase": phase, "containerStatuses": [about | {"state": state}], **more}
            await self._call("PATCH", f"{path}/status", {"status": status})

        await self._call("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": NAME}})
        if image not in self.registry:
            await tell("Pending", {"waiting": {"reason": "ErrImagePull", "message": f"{image}: not found"}})
        else:
            async with self._running(pod, *self.registry[image]) as container:
                await tell("Running", {"running": {}})
                fate = await self._fate(pod, container)
            if fate != "deleted":
                reason = "OOMKilled" if fate == "memory" else "Error"
                more = {} if fate == "memory" else fate
                await tell("Failed", {"terminated": {"exitCode": 137, "reason": reason}}, **more)
        while self.fates.get(name) != "deleted":  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await self._call("DELETE", path, {"gracePeriodSeconds": 0})

    async def _fate(self, pod, container):
        name, deadline = pod["metadata"]["name"], time.monotonic() + pod["spec"]["activeDeadlineSeconds"]
        limit = pod["spec"]["containers"][0]["resources"]["limits"]["memory"]
        allowed = int(limit[:-2]) << {"Mi": 20, "Gi": 30}[limit[-2:]]
        while name not in self.fates:
            # Under cgroup v2, the kernel kills the whole container.
            if container.execs and container.memory_bytes() > allowed:
                return "memory"
            if time.monotonic() > deadline:
                return {"reason": "DeadlineExceeded", "message": "Pod was active longer than its deadline"}
            await asyncio.sleep(0.1)
        return self.fates[name]

    @contextlib.asynccontextmanager
    async def _running(self, pod, image, config):
        name, (spec,) = pod["metadata"]["name"], pod["spec"]["containers"]
        root, security = self.folder / name, spec["securityContext"]
        await asyncio.to_thread(subprocess.run, ["cp", "-a", image, root], check=True)
        assert (security["runAsUser"], security["capabilities"]["drop"]) == (0, ["ALL"])
        kept = "".join(f",+{capability.lower()}" for capability in security["capabilities"]["add"])
        confine = ["/usr/bin/setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{kept}"]
        env = dict(entry.split("=", 1) for entry in [*config["Env"], "HOME=/root"])
        env |= dict(
            zip(
                ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"),
                self.api.address.split(":"),
                strict=True,
            )
        )
        env |= {entry["name"]: entry.get("value", "") for entry in spec.get("env", ())}
        online = pod["metadata"]["labels"]["execcritic/purpose"] == "build" or not self.enforces_policies
        argv = [self.bwrap, "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--cap-add", "ALL"]
        argv += ["--die-with-parent", "--new-session", *(() if online else ("--unshare-net",))]
        argv += ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
        # As a file system of its own, it is not searched for what a build changed.
        argv += ["--overlay-src", "/usr", "--tmp-overlay", "/usr", "--remount-ro", "/usr"]
        argv += ["--ro-bind", "/proc/sys", "/proc/sys", "--chdir", "/", *confine, *spec["command"]]
        process = await asyncio.create_subprocess_exec(*argv, env=env, stdin=subprocess.DEVNULL)
        first = await _first_process(process, spec["command"])
        try:
            # A job's supervisor signals every process that it can see.
            assert os.readlink(f"/proc/{first.pid}/ns/pid") != os.readlink("/proc/self/ns/pid")
            folder = spec.get("workingDir") or config.get("WorkingDir") or "/"
            self.containers[name] = Container(first.pid, env, folder, confine)
            yield self.containers[name]
        finally:
            self.containers.pop(name, None)
            first.kill()
            await process.wait()
            await asyncio.to_thread(remove, root)

    async def _exec(self, request):
        if not (container := self.containers.get(request.match_info["pod"])):
            raise web.HTTPNotFound(text="container not found")
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        await socket.send_bytes(b"\1")
        argv = ["/usr/bin/nsenter", f"--target={container.pid}", "--pid", "--mount", "--net", "--ipc"]
        argv += [*container.confine, "/usr/bin/env", "-C", container.folder, *request.query.getall("command")]
        process = await asyncio.create_subprocess_exec(
            *argv, env=container.env, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
        container.execs.append(process.pid)

        async def feed():
            async for message in socket:
                assert message.data[0] == 0
                process.stdin.write(message.data[1:])
                await process.stdin.drain()

        async def relay(channel, stream):
            while data := await stream.read(32 << 10):
                with contextlib.suppress(ConnectionError):
                    await socket.send_bytes(bytes([channel]) + data)

        feeding = asyncio.create_task(feed())
        await asyncio.gather(relay(1, process.stdout), relay(2, process.stderr))
        code = await process.wait()
        container.execs.remove(process.pid)
        feeding.cancel()
        await asyncio.gather(feeding, return_exceptions=True)
        status = {
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": f"command terminated with {code}",
        }
        with contextlib.suppress(ConnectionError):
            await socket.send_bytes(b"\3" + json.dumps(status if code else {"status": "Success"}).encode())
            await socket.close()
        return socket


async def _first_process(bwrap, command):
    while True:
        assert bwrap.returncode is None
        for child in psutil.Process(bwrap.pid).children():
            if child.cmdline() == command:
                return child
        await asyncio.sleep(0.01)
