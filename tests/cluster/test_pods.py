"""The Kubernetes back end on a real kubelet, called from outside the cluster under the chart's policies."""

import contextlib

import pytest

from cluster.conftest import NAMESPACE
from cluster.rig import catalog, host
from execcritic.v1.tasks_pb2 import ContainerImage
from execcritic_harness.sandbox.interface import SandboxError
from execcritic_harness.sandbox.kubernetes import jobs, sandbox
from execcritic_harness.testing import sandbox_contract
from support import write_tree
from support.pods import PodChecks, in_test_pod

pytestmark = pytest.mark.cluster


class TestOnARealNode(sandbox_contract.TestSandboxContract, PodChecks):
    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls, open_pods):
        with open_pods() as driver:
            yield driver

    def test_another_replica_and_the_judge_build_nothing(self, open_pods, calc, monkeypatch):
        monkeypatch.setattr(sandbox, "build_in_pod", lambda *_, **__: pytest.fail("it was built again"))
        for push in (True, False):
            with open_pods(push=push) as other:
                found = other.wait(other.executor.environments.get(calc.given))
            assert (found.image.reference, found.tree) == (calc.image.reference, calc.tree)
            assert (found.image.repo / "calc.py").read_text() == (calc.image.repo / "calc.py").read_text()

    def test_a_pod_that_is_deleted_in_a_job_is_our_error(self, cluster, driver, checkout):
        driver.run(checkout, "true")
        cluster.kubectl(
            "delete", "pod", f"--namespace={NAMESPACE}", "--wait=false", checkout.workspace._pod.name
        )
        with pytest.raises(SandboxError, match="stopped from outside"):
            driver.run(checkout, "sleep 600", 600)

    def test_no_job_runs_where_no_policy_closes_the_network(self, cluster, open_pods, calc, monkeypatch):
        monkeypatch.setattr(jobs, "ENFORCER_SECONDS", 0)
        with contextlib.ExitStack() as stack:
            cluster.kubectl("create", "namespace", "contract-open")
            stack.callback(cluster.kubectl, "delete", "namespace", "contract-open", "--wait=false")
            driver = stack.enter_context(open_pods(namespace="contract-open"))
            for _ in range(4):
                with pytest.raises(SandboxError, match="needs a NetworkPolicy that the cluster enforces"):
                    driver.run(driver.executor.open(calc), "true")


@pytest.mark.parametrize("shared", [True, False], ids=["in the registry", "sent to each pod"])
def test_an_image_with_only_busybox_and_musl(cluster, open_pods, tmp_path, shared):
    write_tree(tmp_path, {"app/add.sh": "echo $(($1 - $2))\n", "app/gone.txt": "", "etc/answers": ""})
    for command in (["init", "-q"], ["add", "."]):
        host.run("git", "-C", tmp_path / "app", *command)
    name = cluster.push(
        f"contract/musl:{shared}", cluster.image(catalog.ALPINE_LIKE), tmp_path, "--workdir=/app"
    )
    image = ContainerImage(name=name, remove=["/etc/answers"])
    with open_pods(**({} if shared else {"registry": None})) as driver:
        environment = driver.build(image=image, runner="junit", test_command="sh add.sh 2 3")
        checkout = driver.executor.open(environment)
        script = (
            "ls /etc/answers /lib/ld-musl* 2>&-; sed -i s/-/+/ /app/add.sh; rm gone.txt; sh add.sh 2 3; id -u"
        )
        assert driver.run(checkout, script).output.split() == ["/lib/ld-musl-x86_64.so.1", "5", "1000"]
        change = driver.wait(checkout.record()).decode()
        assert ("+echo $(($1 + $2))" in change, "gone.txt" in change) == (True, True)
        assert [in_test_pod(driver, environment, "sh add.sh 2 3; : > add.sh").output for _ in "ab"] == [
            "-1\n"
        ] * 2
