"""The Docker back end on a real engine: the contract, published images, and tidying up."""

import contextlib
import dataclasses
import gc
import logging
import os
import types
import uuid

import docker
import pytest

from cluster.rig import catalog
from execcritic.client.progress import BUILDS_LOGGER
from execcritic.v1.tasks_pb2 import Answers, ContainerImage
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.docker.container import OWNER_LABEL
from execcritic_harness.sandbox.interface import SandboxError
from execcritic_harness.testing import sandbox_contract
from support import images, write_rows
from support.probes import BUG, CASE, GOLD, source


@pytest.fixture(scope="module")
def publish(cluster, tmp_path_factory):
    """Pushes a new image in SWE-bench's manner."""

    def publish(workdir="/testbed"):
        root = tmp_path_factory.mktemp("image")
        image = images.publish(types.SimpleNamespace(publish=lambda name, **config: root), "", workdir)
        (root / "opt/ballast").write_bytes(os.urandom(3 << 20))
        name = f"docker-test/{uuid.uuid4().hex[:8]}:1"
        image.name = cluster.push(name, cluster.image(catalog.PYTHON), root, f"--workdir={workdir}")
        return image

    return publish


@pytest.fixture(scope="module")
def driver(open_docker):
    return open_docker()


@pytest.fixture(scope="module")
def published(driver, publish):
    return driver.build(image=publish("/app"), runner="unittest")


def containers(engine):
    return set(engine.containers.list(all=True, filters={"label": OWNER_LABEL}))


def holds(engine, name):
    with contextlib.suppress(docker.errors.ImageNotFound):
        return bool(engine.images.get(name))
    return False


class TestContract(sandbox_contract.TestSandboxContract):
    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls, open_docker):
        return open_docker()


def test_a_published_image_becomes_a_base_with_no_answers(driver, published):
    script = """git cat-file --batch-all-objects --batch | grep -ac FIXMARK
        grep -rl FIXMARK /home /run/base.git
        git status --short; cd /app/build; ls *.py; echo $CONDA_DEFAULT_ENV; id -u"""
    said = driver.run(driver.executor.open(published), script).output
    assert said.split() == ["0", "x.py", "testbed", "1000"]
    answers = Answers(gold=GOLD.encode(), test_patch=CASE.patch.encode(), fail_to_pass=CASE.names)
    assert not driver.resolves(published, answers, source(BUG + "\n"))
    assert driver.resolves(published, answers, GOLD)


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("while [ $SECONDS -lt 15 ]; do mkdir /tmp/d; touch /tmp/d/{1..300}; rm -r /tmp/d; done", ""),
        (
            """python -c 'import os
for _ in range(30): os.mkdir("d" * 200); os.chdir("d" * 200)'; sleep 60""",
            "disk",
        ),
    ],
    ids=["vanishing", "too deep"],
)
def test_files_that_are_hard_to_measure_are_not_our_error(driver, published, script, limit):
    assert driver.run(driver.executor.open(published), script).limit == limit


def test_an_image_that_the_registry_lacks_is_the_recipes_fault(driver, cluster):
    with pytest.raises(BuildError, match=r"cannot pull \S+/no/such:latest: .*(unknown|not found)"):
        driver.build(image=ContainerImage(name=f"{cluster.registry}/no/such:latest"))


def test_a_container_that_cannot_start_or_vanishes_is_our_error(driver, published, engine):
    image = dataclasses.replace(published.image, reference="nonexistent")
    with pytest.raises(SandboxError, match="nonexistent"):
        driver.run(driver.executor.open(dataclasses.replace(published, image=image)), "true")
    checkout, before = driver.executor.open(published), containers(engine)
    driver.run(checkout, "true")
    (containers(engine) - before).pop().remove()
    with pytest.raises(SandboxError, match="No such container"):
        driver.run(checkout, "true")


def test_only_the_containers_of_a_killed_harness_are_removed_by_the_next(
    open_docker, driver, published, engine
):
    driver.run(driver.executor.open(published), "true")
    living, dead = containers(engine), uuid.uuid4().hex
    engine.containers.create(published.image.reference, labels={OWNER_LABEL: dead})
    (driver.settings.home / "containers" / dead).mkdir()
    open_docker(home=driver.settings.home)
    assert containers(engine) == living


def test_a_pull_goes_to_the_mirror_is_reported_and_is_done_again_after_a_prune(
    open_docker, publish, cluster, engine, caplog
):
    driver, image = open_docker(mirrors={"away.invalid": cluster.registry}), publish()
    at_mirror, image.name = image.name, image.name.replace(cluster.registry, "away.invalid")
    with caplog.at_level(logging.INFO, BUILDS_LOGGER):
        first = driver.build(image=image, runner="unittest").image.reference
    assert f"pulling {at_mirror}" in caplog.text
    engine.images.remove(first)
    gc.collect()
    assert holds(engine, driver.build(image=image, runner="unittest").image.reference)


def test_an_image_that_we_pulled_goes_with_its_last_environment_and_a_users_own_stays(
    open_docker, publish, engine
):
    ours, theirs = publish(), publish()
    engine.images.pull(theirs.name)
    # With room for one, each build evicts the one before from its own cache.
    harness, judge = open_docker(cache_mb=1), open_docker(cache_mb=1)
    first = [driver.build(image=ours, runner="unittest").image.reference for driver in (harness, judge)]
    second = harness.build(image=theirs, runner="unittest").image
    assert [holds(engine, name) for name in (*first, ours.name)] == [False, True, True]
    judge.build(image=theirs, runner="unittest")
    assert [holds(engine, name) for name in (*first, ours.name)] == [False, False, False]
    harness.wait(harness.sandbox.discard(second))
    (last,) = engine.images.list(filters={"label": f"execcritic.base={engine.images.get(theirs.name).id}"})
    harness.wait(harness.sandbox.discard(dataclasses.replace(second, reference=last.id)))
    assert [holds(engine, name) for name in (last.id, theirs.name)] == [False, True]


def test_a_published_row_is_graded_through_the_command(alone, publish, cluster, engine, tmp_path):
    row = {"instance_id": "calc-1", "problem_statement": "add subtracts", "repo": "org/calc"}
    row |= {"patch": GOLD, "test_patch": CASE.patch, "FAIL_TO_PASS": CASE.names, "parent_commit": "base"}
    row["image_name"] = publish("/calc").name
    row["install_config"] = {"base_image_name": "python", "test_cmd": ["python -m unittest"]}
    rows, before = write_rows(tmp_path / "rows.jsonl", row), containers(engine)
    said = alone(
        *("grade", rows, "--patches", "gold", "--out", tmp_path / "log", "--sandbox", "docker"),
        DOCKER_HOST=cluster.docker_host,
        EXECCRITIC_CACHE=str(tmp_path / "cache"),
    )
    assert "calc-1: pulling" in said
    assert "Resolved: 1 of 1" in said
    assert containers(engine) == before
