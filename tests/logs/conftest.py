import shutil
from pathlib import Path

import pytest

from execcritic_cli.main import app
from many import write_many

KEPT = Path(__file__).parent / "kept"


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """The command in this process, with no stack. Bad input raises InputError."""
    monkeypatch.setenv("EXECCRITIC_HOME", str(tmp_path / "home"))

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = app(list(map(str, arguments)), standalone_mode=False)
        run.out, run.err = capsys.readouterr()
        assert (returned or 0) == status, run.out + run.err
        return run.out

    return run


@pytest.fixture
def log(tmp_path):
    return shutil.copytree(KEPT / "sealed", tmp_path / "log")


@pytest.fixture(params=["unsealed", "sealed"])
def kept(request):
    return KEPT / request.param


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    return write_many(tmp_path_factory.mktemp("many") / "log", 97)
