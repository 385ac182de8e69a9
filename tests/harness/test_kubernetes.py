"""What only the Kubernetes back end does, against a real API server."""

import asyncio
import contextlib
import json
import runpy
import time
from datetime import timedelta
from pathlib import Path

import pytest

from execcritic.errors import InputError, OperationalError
from execcritic.v1.tasks_pb2 import Answers, ContainerImage
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.execution.checkout import PatchError
from execcritic_harness.sandbox.interface import SandboxError, SandboxJob
from execcritic_harness.sandbox.kubernetes import environment_leases, jobs
from execcritic_harness.sandbox.kubernetes.build import pinned
from execcritic_harness.sandbox.kubernetes.environment_leases import EnvironmentLeases
from execcritic_harness.sandbox.kubernetes.owner import open_owner
from execcritic_harness.sandbox.kubernetes.spec import OWNER_LABEL, Placement, pod_spec
from execcritic_harness.sandbox.locate import open_sandbox
from support import wait_until
from support.images import publish
from support.pods import PodChecks
from support.probes import BUG, CASE, GOLD, source

NAMESPACE = "execcritic-sandboxes"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


@pytest.fixture(scope="module")
def driver(kubernetes_driver):
    return kubernetes_driver


@pytest.fixture(scope="module")
def image(node):
    return publish(node, "bench/app:latest", "/app")


@pytest.fixture(scope="module")
def calc(driver, image):
    return driver.build(image=image, runner="unittest")


@pytest.fixture
def pod(driver, checkout, node):
    """The name of `checkout`'s."""
    before = set(node.containers)
    driver.run(checkout, "true")
    (name,) = set(node.containers) - before
    return name


def test_a_published_image_becomes_a_base_with_no_answers(driver, calc, checkout):
    assert (calc.image.repo / "calc.py").read_text() == BUG
    script = """git cat-file --batch-all-objects --batch | grep -ac FIXMARK
        grep -rl FIXMARK /home /run/base.git; env | grep KUBERNETES
        git status --short; cd /app/build; ls *.py; echo $CONDA_DEFAULT_ENV; id -u"""
    assert driver.run(checkout, script).output.split() == ["0", "x.py", "testbed", "1000"]
    answers = Answers(gold=GOLD.encode(), test_patch=CASE.patch.encode(), fail_to_pass=CASE.names)
    assert [driver.resolves(calc, answers, patch) for patch in (source(BUG + "\n"), GOLD)] == [False, True]


def test_a_pod_has_no_token_and_a_deadline_and_goes_with_its_workspace(driver, checkout, pod, apiserver):
    spec = apiserver.call("GET", f"{PODS}/{pod}")["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["shm", "supervisor"]
    assert (spec["activeDeadlineSeconds"], spec["containers"][0]["imagePullPolicy"]) == (
        14400,
        "IfNotPresent",
    )
    assert spec["containers"][0]["image"].startswith("bench/app:latest@sha256:")
    driver.wait(checkout.workspace.close())
    driver.wait(asyncio.sleep(0.5))
    wait_until(lambda: pod not in [left["metadata"]["name"] for left in apiserver.pods(NAMESPACE)])


class TestPods(PodChecks):
    pass


@pytest.mark.parametrize(
    "message",
    [
        "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
        'Container sandbox exceeded its local ephemeral storage limit "1Gi". ',
    ],
)
def test_a_pod_killed_for_its_own_limit_is_the_agents_fault(driver, checkout, pod, node, message):
    node.evict(pod, message)
    assert driver.run(checkout, "sleep 60").limit == "disk"
    with pytest.raises(PatchError, match="exceeds the disk limit"):
        driver.wait(checkout.record())


def test_a_pod_evicted_for_the_nodes_shortage_is_our_error(driver, checkout, pod, node):
    node.evict(pod, "The node was low on resource: ephemeral-storage. ")
    with pytest.raises(SandboxError, match="from outside: Evicted The node was low"):
        driver.run(checkout, "echo OOMKilled; sleep 60")


def test_a_deleted_pod_is_our_error_and_is_not_quietly_replaced(driver, checkout, pod, apiserver):
    apiserver.call("DELETE", f"{PODS}/{pod}")
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"it was deleted|not found"):
            driver.run(checkout, "sleep 60")


def test_an_image_that_is_not_there(driver):
    with pytest.raises(BuildError, match=r"cannot pull no/such:latest.*not found.*image_pull_secrets"):
        driver.build(image=ContainerImage(name="no/such:latest"))


def test_no_job_runs_where_the_network_policy_is_not_enforced(open_pods, calc, node, monkeypatch):
    monkeypatch.setattr(jobs, "ENFORCER_SECONDS", 0)
    with open_pods(check_network=True) as driver:
        assert driver.run(driver.executor.open(calc), "echo closed").output == "closed\n"
        with pytest.raises(SandboxError, match="needs a NetworkPolicy that the cluster enforces"):
            driver.build(image=publish(node, "unchecked:1", "/app"), runner="unittest")
        monkeypatch.setattr(node, "enforces_policies", False)
        with pytest.raises(SandboxError, match="needs a NetworkPolicy that the cluster enforces"):
            driver.run(driver.executor.open(calc), "true")


def test_an_outage_of_the_api_server_is_waited_out(open_pods, apiserver, calc, tmp_path):
    async def carry(reader, writer):
        async def copy(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while piece := await source.read(1 << 16):
                    sink.write(piece)

        if down:
            refused.append(writer.close())
            return
        there = await asyncio.open_connection(*apiserver.address.split(":"))
        open_ends.append(writer)
        await asyncio.gather(copy(reader, there[1]), copy(there[0], writer))

    async def through_the_outage(sandbox):
        old, new = sandbox.workspace(calc.image), sandbox.workspace(calc.image)
        await old.run(SandboxJob("echo kept > file", 60))
        down.append([end.close() for end in open_ends])
        starting = asyncio.create_task(new.run(SandboxJob("echo started", 60)))
        during = await old.run(SandboxJob("cat file", 60))
        while len(refused) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        down.clear()
        return during.output, (await starting).output

    async def main(settings):
        async with await asyncio.start_server(carry, "127.0.0.1", 0) as proxy:
            address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            (file := tmp_path / "config").write_text(
                apiserver.kubeconfig.read_text().replace(apiserver.address, address)
            )
            pods = settings.sandbox.kubernetes.model_copy(update={"kubeconfig": file})
            limits = settings.sandbox.model_copy(update={"kubernetes": pods})
            async with open_sandbox(settings.model_copy(update={"sandbox": limits})) as sandbox:
                return await through_the_outage(sandbox)

    down, refused, open_ends = [], [], []
    with open_pods() as driver:
        assert driver.wait(main(driver.settings)) == ("kept\n", "started\n")


def test_one_process_at_a_time_builds_an_environment_and_the_least_used_are_surplus(
    driver, apiserver, monkeypatch
):
    async def main():
        async with open_owner(driver.settings.sandbox) as one, open_owner(driver.settings.sandbox) as other:
            first, second, order = EnvironmentLeases(one), EnvironmentLeases(other), []

            async def wait_in_turn(key):
                async with second.held(key, waited.set):
                    order.append("second")

            async with first.held("a", lambda: None):
                waiting = asyncio.create_task(wait_in_turn("a"))
                await waited.wait()
                order.append("first")
            await waiting
            async with first.held("b", lambda: None):
                await one.lease.close()
                await wait_in_turn("b")
            await wait_in_turn("c")
            await second.note_use("a")
            in_use = await second.surplus(1)
            monkeypatch.setattr(environment_leases, "IN_USE", timedelta())
            return order[:2], in_use, await second.surplus(1)

    waited = asyncio.Event()
    monkeypatch.setattr(environment_leases, "POLL_SECONDS", 0.05)
    assert driver.wait(main()) == (["first", "second"], [], ["b", "c"])


@pytest.mark.slow
def test_a_pod_is_seen_to_run_even_if_every_watch_ends_with_an_error(driver, calc, monkeypatch):
    @contextlib.asynccontextmanager
    async def lagging(api, pod):
        async def changes():
            yield {"type": "ERROR", "object": {"code": 504, "message": "Too large resource version"}}

        yield changes()

    monkeypatch.setattr("execcritic_harness.sandbox.kubernetes.api.KubernetesApi.watch", lagging)
    assert driver.run(driver.executor.open(calc), "echo ran").output == "ran\n"


def test_a_full_quota_is_waited_for(open_pods, apiserver, image):
    apiserver.namespace("crowded", "baseline")
    quotas, full = "/api/v1/namespaces/crowded/resourcequotas", {"pods": "0"}
    apiserver.call("POST", quotas, {"metadata": {"name": "pods"}, "spec": {"hard": full}})
    apiserver.call("PATCH", f"{quotas}/pods/status", {"status": {"hard": full, "used": full}})
    with open_pods(namespace="crowded", start_seconds=2) as driver, pytest.raises(SandboxError) as caught:
        driver.run(driver.executor.open(driver.build(image=image, runner="unittest")), "true")
    caught.match(r"did not start in 2 s, waiting for room.*exceeded quota")


def test_the_pods_of_a_dead_process_are_swept_and_a_live_ones_are_kept(open_pods, apiserver, calc, image):
    def owners():
        pods = [pod["metadata"] for pod in apiserver.pods("swept")]
        return [pod["labels"][OWNER_LABEL] for pod in pods if "deletionTimestamp" not in pod]

    apiserver.namespace("swept", "baseline")
    leases, pods = LEASES.replace(NAMESPACE, "swept"), PODS.replace(NAMESPACE, "swept")
    with open_pods(namespace="swept", sweep_seconds=0.1) as driver:
        checkout = driver.executor.open(driver.build(image=image, runner="unittest"))
        driver.run(checkout, "echo kept > file")
        (live,) = owners()
        apiserver.call("POST", leases, {"metadata": {"name": "dead", "labels": {OWNER_LABEL: "dead"}}})
        for name, owner in (("left", "dead"), ("forgotten", live)):
            apiserver.call(
                "POST", pods, pod_spec(name, owner, "", Placement("none", 1), driver.settings.sandbox)
            )
        deadline = time.monotonic() + 60
        while len(apiserver.call("GET", leases)["items"]) > 1 and time.monotonic() < deadline:
            driver.wait(asyncio.sleep(0.1))
        assert owners() == [live]
        assert driver.run(checkout, "cat file").output == "kept\n"
    assert (owners(), apiserver.call("GET", leases)["items"]) == ([], [])


def test_a_runtime_class_is_asked_for_and_must_exist(open_pods, apiserver):
    with (
        pytest.raises(OperationalError, match='RuntimeClass "gvisor" not found'),
        open_pods(runtime_class="gvisor"),
    ):
        pass
    runtime = {"metadata": {"name": "gvisor"}, "handler": "runsc"}
    apiserver.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    with open_pods(runtime_class="gvisor", tolerations=[{"key": "sandbox", "operator": "Exists"}]) as driver:
        spec = pod_spec("built", "nobody", "", Placement("none", None, ["node"]), driver.settings.sandbox)
        assert apiserver.call("POST", f"{PODS}?dryRun=All", spec)["spec"]["runtimeClassName"] == "gvisor"


def test_a_cluster_that_cannot_be_used_is_named_at_the_start(open_pods, apiserver, tmp_path):
    apiserver.namespace("strict", "restricted")
    stranger = apiserver.write_kubeconfig(tmp_path / "stranger", "hunter2")
    (tmp_path / "broken").write_text("users: [token: hunter2")
    (tmp_path / "list").write_text(json.dumps(["hunter2"]))
    for given, kind, said in [
        ({"namespace": "strict"}, OperationalError, "violates PodSecurity.*`baseline`"),
        ({"namespace": "absent"}, OperationalError, 'namespaces "absent" not found'),
        ({"kubeconfig": stranger}, OperationalError, "401: Unauthorized"),
        ({"kubeconfig": None}, InputError, "needs a kubeconfig"),
        ({"supervisor_image": None}, OperationalError, "the `supervisor` target"),
        ({"context": "other"}, InputError, "cannot use the kubeconfig"),
        *(({"kubeconfig": tmp_path / name}, InputError, name) for name in ("absent", "broken", "list")),
    ]:
        with pytest.raises(kind, match=said) as caught, open_pods(**given):
            pass
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "image_id", "wanted"),
    [
        ("python:3.11", "hub.example/library/python@sha256:ab", "python:3.11@sha256:ab"),
        ("host:5000/app", "docker-pullable://host:5000/app@sha256:ab", "host:5000/app@sha256:ab"),
        ("app@sha256:cd", "app@sha256:ab", "app@sha256:cd"),
        ("app:1", "sha256:ab", "app:1"),
        ("app:1", "library/import-2026-01-01@sha256:ab", "app:1"),
    ],
)
def test_a_pulled_image_is_pinned(name, image_id, wanted):
    assert pinned(name, image_id) == wanted


def test_the_benchmark_of_pods_times_each_round_of_both_kinds(driver, image):
    measure = runpy.run_path(Path(__file__).parents[2] / "benchmarks/rigs/in_harness.py")["measure"]
    seconds = driver.wait(measure(driver.settings, image, 1))
    assert {kind: len(times) for kind, times in seconds.items()} == {"test_pod": 1, "new_pod": 1}
