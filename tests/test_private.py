import contextlib
import stat

from execcritic.files import replacing, write_whole
from execcritic.logs.store import LogWriter
from execcritic.private import make_own_folders
from execcritic.settings import load_settings


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def folder(path, permissions):
    path.mkdir(parents=True)
    path.chmod(permissions)
    return path


def test_a_new_log_an_open_one_and_a_file_of_its_own_are_private(tmp_path):
    for log in (tmp_path / "new", folder(tmp_path / "open", 0o755)):
        with contextlib.closing(LogWriter(log)):
            assert (mode(log), mode(log / "events"), mode(log / "run.json")) == (0o700, 0o700, 0o600)
    write_whole(tmp_path / "export", b"")
    assert mode(tmp_path / "export") == 0o600


def test_a_group_keeps_its_rights_in_a_setgid_folder(tmp_path):
    with contextlib.closing(LogWriter(log := folder(tmp_path / "shared", 0o2775) / "log")):
        assert [mode(path) & 0o047 for path in (log, log / "events", log / "run.json")] == [0o040] * 3
    assert mode(tmp_path / "shared") == 0o2775


def test_home_and_cache_are_closed_but_a_folder_with_other_things_only_in_our_parts(tmp_path):
    home, cache = folder(tmp_path / "home", 0o755), folder(tmp_path / "data", 0o755)
    for inner in (home / "store", cache / "environments", cache / "photos"):
        folder(inner, 0o755)
    make_own_folders(load_settings(flags={"home": home, "cache": cache}))
    assert [mode(path) for path in (home, cache / "environments")] == [0o700] * 2
    assert [mode(path) for path in (cache, cache / "photos")] == [0o755] * 2


def test_two_writers_of_one_file_each_leave_their_own_content(tmp_path):
    with replacing(path := tmp_path / "export") as slow:
        slow.write(b"slow")
        write_whole(path, b"the quick one")
        assert path.read_bytes() == b"the quick one"
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"slow")]
