"""What only the Kubernetes back end does, against a real API server."""

import asyncio
import json
import time

import pytest

from execcritic.errors import InputError, OperationalError
from execcritic.v1.tasks_pb2 import Answers, ContainerImage
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.execution.checkout import PatchError
from execcritic_harness.sandbox.interface import SandboxError, SandboxJob
from execcritic_harness.sandbox.kubernetes.build import pinned
from execcritic_harness.sandbox.kubernetes.spec import OWNER_LABEL, pod_spec
from support import wait_until
from support.images import publish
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
        grep -rl FIXMARK /home /run/base.git; ls /run/keep 2>&-; env | grep KUBERNETES
        git status --short; cd /app/build; ls *.py; echo $CONDA_DEFAULT_ENV; id -u"""
    assert driver.run(checkout, script).output.split() == ["0", "x.py", "testbed", "1000"]
    answers = Answers(gold=GOLD.encode(), test_patch=CASE.patch.encode(), fail_to_pass=CASE.names)
    assert [driver.resolves(calc, answers, patch) for patch in (source(BUG + "\n"), GOLD)] == [False, True]


def test_a_pod_has_no_token_and_a_deadline_and_goes_with_its_workspace(driver, checkout, pod, apiserver):
    spec = apiserver.call("GET", f"{PODS}/{pod}")["spec"]
    assert ([volume["name"] for volume in spec["volumes"]], spec["activeDeadlineSeconds"]) == (["shm"], 14400)
    assert spec["containers"][0]["image"].startswith("bench/app:latest@sha256:")
    driver.wait(checkout.workspace.close())
    wait_until(lambda: pod not in [left["metadata"]["name"] for left in apiserver.pods(NAMESPACE)])


def test_a_job_has_the_usual_signals_and_streams_and_files_of_any_size(driver, checkout):
    script = """grep SigIgn /proc/self/status; echo a > /dev/stderr; echo b >&5; cd /run/io; cp given back"""
    given = bytes(range(256)) * 5000
    outcome = driver.wait(
        checkout.workspace.run(SandboxJob(script, 60, files={"given": given}, fetch=["back"]))
    )
    assert outcome.output.split()[:3] == ["SigIgn:", "0" * 16, "a"]
    assert "Bad file descriptor" in outcome.output
    assert outcome.files == {"back": given}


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


def test_empty_files_count_against_the_disk(driver, checkout):
    assert driver.run(checkout, "cd /tmp; seq 20000 | xargs touch").limit == "disk"


def test_an_image_that_is_not_there(driver):
    with pytest.raises(BuildError, match=r"cannot pull no/such:latest.*not found.*image_pull_secrets"):
        driver.build(image=ContainerImage(name="no/such:latest"))


@pytest.mark.slow
def test_no_job_runs_where_the_network_policy_is_not_enforced(driver, checkout, node, monkeypatch):
    monkeypatch.setattr(node, "enforces_policies", False)
    with pytest.raises(SandboxError, match="needs a NetworkPolicy that the cluster enforces"):
        driver.run(checkout, "true")


@pytest.mark.slow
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
            apiserver.call("POST", pods, pod_spec(name, owner, "none", driver.settings.sandbox, 1))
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
        spec = pod_spec("built", "nobody", "none", driver.settings.sandbox, None)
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
