"""What only the Docker back end does: adopting published images, and tidying an engine."""

import pytest

from execcritic.errors import OperationalError
from execcritic.v1.tasks_pb2 import Answers, ContainerImage
from execcritic_harness.environments.sources import BuildError
from execcritic_harness.sandbox.interface import SandboxError
from support import write_rows
from support.images import publish
from support.probes import BUG, CASE, GOLD, source


@pytest.fixture(scope="module")
def driver(open_docker, stand_in):
    return open_docker(stand_in.url)


@pytest.mark.parametrize("workdir", ["/testbed", "/app"])
def test_a_published_image_becomes_a_base_with_no_answers(driver, stand_in, workdir):
    environment = driver.build(image=publish(stand_in, f"bench{workdir}:latest", workdir), runner="unittest")
    assert (environment.image.repo / "calc.py").read_text() == BUG
    script = f"""git cat-file --batch-all-objects --batch | grep -ac FIXMARK
        grep -rl FIXMARK /home /run/base.git
        git status --short; cd {workdir}/build; ls *.py; echo $CONDA_DEFAULT_ENV; id -u"""
    assert driver.run(driver.executor.open(environment), script).output.split() == [
        "0",
        "x.py",
        "testbed",
        "1000",
    ]
    answers = Answers(gold=GOLD.encode(), test_patch=CASE.patch.encode(), fail_to_pass=CASE.names)
    assert [driver.resolves(environment, answers, patch) for patch in (source(BUG + "\n"), GOLD)] == [
        False,
        True,
    ]


def test_a_pull_that_fails_in_the_middle_of_its_reply(driver):
    with pytest.raises(BuildError, match="cannot pull no/such:latest: manifest unknown"):
        driver.build(image=ContainerImage(name="no/such:latest"))


def test_an_environment_whose_image_was_pruned_is_built_again(driver, stand_in):
    image = publish(stand_in, "pruned:latest", "/testbed")
    del stand_in.images[driver.build(image=image, runner="unittest").image.reference]
    assert driver.build(image=image, runner="unittest").image.reference in stand_in.images


def test_output_that_arrives_with_the_replys_head_is_kept(driver, stand_in, monkeypatch):
    environment = driver.build(image=publish(stand_in, "quick:latest", "/testbed"), runner="unittest")
    monkeypatch.setattr(stand_in, "coalescing", True)
    outcome = driver.run(driver.executor.open(environment), "echo first; sleep 0.1; echo second")
    assert outcome.output == "first\nsecond\n"


def test_a_container_that_vanishes_is_our_error(driver, stand_in):
    checkout = driver.executor.open(
        driver.build(image=publish(stand_in, "lost:latest", "/testbed"), runner="unittest")
    )
    driver.run(checkout, "true")
    stand_in.containers.popitem()
    with pytest.raises(SandboxError, match="No such container"):
        driver.run(checkout, "true")


def test_the_containers_of_a_killed_harness_are_removed_by_the_next(open_docker, driver, stand_in, tmp_path):
    checkout = driver.executor.open(
        driver.build(image=publish(stand_in, "left:latest", "/testbed"), runner="unittest")
    )
    driver.run(checkout, "true")
    name, container = list(stand_in.containers.items())[-1]
    open_docker(stand_in.url, home=driver.settings.home)
    assert name in stand_in.containers
    container.config["Labels"]["execcritic.owner"] = "dead"
    (driver.settings.home / "containers/dead").mkdir()
    open_docker(stand_in.url, home=driver.settings.home)
    assert name not in stand_in.containers


def test_no_engine(open_docker, tmp_path):
    with pytest.raises(OperationalError, match=r"cannot reach Docker.*DOCKER_HOST"):
        open_docker(f"unix://{tmp_path}/none")


@pytest.mark.slow
def test_a_published_row_is_graded_through_the_command(alone, stand_in, tmp_path):
    image = publish(stand_in, "swerebench/calc:1", "/calc")
    row = {
        "instance_id": "calc-1",
        "problem_statement": "add subtracts",
        "repo": "org/calc",
        "image_name": image.name,
    }
    row |= {"patch": GOLD, "test_patch": CASE.patch, "FAIL_TO_PASS": CASE.names, "parent_commit": "base"}
    row["install_config"] = {"base_image_name": "python", "test_cmd": ["python -m unittest"]}
    arguments = [
        "grade",
        write_rows(tmp_path / "rows.jsonl", row),
        "--patches",
        "gold",
        "--out",
        tmp_path / "log",
    ]
    before = set(stand_in.containers)
    assert "Resolved: 1 of 1" in alone(*arguments, "--sandbox", "docker", DOCKER_HOST=stand_in.url)
    assert set(stand_in.containers) == before
