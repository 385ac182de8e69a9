import pytest

from benches import open_bench

SMALL = {"memory_mb": 1024, "processes": 64, "disk_mb": 64, "output_mb": 8}


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("bench"), sandbox=SMALL) as bench:
        yield bench


@pytest.fixture(scope="session")
def calc(bench, project):
    return bench.build(project)


@pytest.fixture
def checkout(bench, calc):
    checkout = bench.executor.open(calc)
    yield checkout
    bench.wait(checkout.workspace.close())
