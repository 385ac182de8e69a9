"""Drivers of the Docker and Kubernetes back ends, on the real engine and kubelet."""

import contextlib
import uuid

import docker
import pytest

from cluster.rig import catalog, host
from cluster.rig.layout import REPOSITORY
from execcritic_harness.testing import sandbox_contract
from support.harness import open_driver

NAMESPACE = "contract-harness-sandboxes"


@pytest.fixture(scope="module")
def engine(cluster):
    """A client of the engine, which loses at the end the images that these tests gave it."""
    with contextlib.closing(docker.DockerClient(cluster.docker_host, timeout=600)) as engine:
        before = set(engine.api.images(quiet=True))
        yield engine
        for repository in (
            "execcritic-environment",
            "execcritic-pulled",
            f"{cluster.registry}/docker-test/*",
        ):
            for made in set(engine.api.images(repository, quiet=True)) - before:
                engine.api.remove_image(made, force=True)


@pytest.fixture(scope="module")
def open_docker(cluster, engine, tmp_path_factory):
    def open_docker(home=None, **sandbox):
        sandbox = {**sandbox_contract.LIMITS, "backend": "docker", "base_image": stock, **sandbox}
        home = home or tmp_path_factory.mktemp("docker")
        return opened.enter_context(open_driver(home, cache=home / "cache", sandbox=sandbox))

    stock = cluster.image(catalog.PYTHON)
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as opened:
        patch.setenv("DOCKER_HOST", cluster.docker_host)
        yield open_docker


@pytest.fixture(scope="module")
def open_pods(cluster, tmp_path_factory):
    """Opens a driver with a cache of its own. All share one repository in the registry."""
    chart = REPOSITORY / "infra/helm/execcritic"
    argv = [
        "template",
        "x",
        chart,
        "--namespace=contract",
        "--show-only=templates/sandboxes.yaml",
        "--set=secrets=once",
    ]
    cluster.kubectl("apply", "-f-", given=(manifests := host.run(host.program("helm"), *argv)))
    pods = {"kubeconfig": cluster.kubeconfig, "namespace": NAMESPACE, "cpu_limit": 1, "cpu_request": 0.1}
    pods |= {"memory_request_mb": 64, "registry": f"{cluster.registry}/contract-{uuid.uuid4().hex[:8]}"}
    pods["supervisor_image"] = cluster.image(f"execcritic-supervisor:{catalog.VERSION}")
    limits = {**sandbox_contract.LIMITS, "backend": "kubernetes", "mirrors": {"default": cluster.registry}}
    cluster.image(catalog.PYTHON)

    def open_pods(sandbox=None, **changed):
        home, chosen = (
            tmp_path_factory.mktemp("pods"),
            {"base_image": catalog.PYTHON, "kubernetes": pods | changed},
        )
        return open_driver(home, cache=home / "cache", sandbox=limits | chosen | (sandbox or {}))

    yield open_pods
    cluster.kubectl("delete", "-f-", given=manifests)
