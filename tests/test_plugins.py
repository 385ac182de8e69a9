import pytest

from execcritic import InputError, plugins


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("{}/mine.py", "Add `:` and"),
        ("{}/mien.py:reward", "is not there"),
        ("{}/mine.py:rewrad", "mine.py lacks. It defines: reward.$"),
        ("{}/broken.py:reward", "SyntaxError.*Correct the file"),
        ("mine.py:reward", "Give its whole path"),
        ("no_such.module:reward", "Install it"),
        ("reward", "a path such as"),
    ],
)
def test_each_mistake_gets_its_own_cure(tmp_path, name, said):
    (tmp_path / "mine.py").write_text("from os import getcwd\ndef reward(): ...\n")
    (tmp_path / "broken.py").write_text("def reward(:\n")
    with pytest.raises(InputError, match=said):
        plugins.load("rewards.function", name.format(tmp_path))
