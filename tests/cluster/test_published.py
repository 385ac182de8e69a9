"""Each data set's kind of row and image, on the real engine and on the real kubelet."""

import pytest

from cluster.rig import published
from execcritic.inputs.tasks import read_tasks
from support import write_rows, write_tree


@pytest.fixture(scope="module", params=["docker", "kubernetes"])
def driver(request):
    roomy = {"disk_mb": 2048, "memory_mb": 1024}
    if request.param == "docker":
        yield request.getfixturevalue("open_docker")(**roomy)
    else:
        with request.getfixturevalue("open_pods")(roomy) as driver:
            yield driver


@pytest.mark.parametrize("kind", published.KINDS)
def test_gold_resolves_and_base_does_not_and_the_fix_is_out_of_reach(cluster, driver, kind, tmp_path):
    write_tree(tmp_path, {f"run_scripts/{kind}/run_script.sh": published.RUN_SCRIPT})
    row = published.row(kind, cluster.image(f"{kind}:latest"))
    (read,) = read_tasks(write_rows(tmp_path / "rows.jsonl", row))
    environment = driver.wait(driver.executor.environments.get(read.task().recipe))

    assert driver.resolves(environment, read.answers(), row["patch"])
    assert not driver.resolves(environment, read.answers(), row["patch"].replace("a + b", "a * b"))
    script = (
        "{ git cat-file --batch-all-objects --batch; cat src/*.py lib/*; } | grep -ac FIXMARK; git status -s"
    )
    assert driver.run(driver.executor.open(environment), script).output == "0\n"
