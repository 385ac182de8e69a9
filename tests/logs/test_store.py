import contextlib
import gc
import json
import shutil
from pathlib import Path

import pytest

from execcritic.errors import InputError
from execcritic.logs.store import LogWriter, Rollout, RolloutLog
from execcritic.v1.events_pb2 import EpisodeCancelled, Event
from execcritic.v1.services_pb2 import Cursor

EVENTS = [
    Event(episode_id="e", step=n, episode_cancelled=EpisodeCancelled(reason="r" * 200)) for n in range(3)
]


def write(folder, events):
    with contextlib.closing(LogWriter(folder)) as log:
        return log.append(events, Cursor(cluster_id="c"))


def test_a_log_cut_at_any_byte_is_made_whole_by_the_events_sent_again(tmp_path):
    write(tmp_path, EVENTS)
    file = tmp_path / "events" / "e.pb"
    whole = file.read_bytes()
    for size in [*range(0, len(whole), 41), 1, len(whole) // 3 + 1, len(whole) - 1]:
        file.write_bytes(whole[:size])
        write(tmp_path, EVENTS)
        assert list(RolloutLog(tmp_path).events("e")) == EVENTS


def test_an_episode_id_cannot_name_a_file_elsewhere(tmp_path):
    assert write(tmp_path / "log", [Event(episode_id="../../out")]) == []
    assert not list(tmp_path.rglob("*.pb"))


def test_a_folder_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "results.jsonl").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        LogWriter(tmp_path)


def test_two_commands_cannot_write_one_log(tmp_path):
    with contextlib.closing(LogWriter(tmp_path)), pytest.raises(InputError, match="another command"):
        LogWriter(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99, "run_id": "r"}))
    with pytest.raises(InputError, match="Upgrade"):
        RolloutLog(tmp_path)


def test_a_writer_holds_only_unfinished_episodes_in_memory(tmp_path):
    def held():
        gc.collect()
        return sum(type(one) is Rollout for one in gc.get_objects())

    kept = RolloutLog(shutil.copytree(Path(__file__).parents[1] / "logs/kept/sealed", tmp_path / "kept"))
    *events, last = (event for name in kept.episode_ids() for event in kept.events(name))
    before = held()
    with contextlib.closing(LogWriter(tmp_path / "new")) as log, contextlib.closing(LogWriter(kept.folder)):
        log.append(events, Cursor())
        assert held() == before + 1
        assert log.append([*events, last], Cursor()) == [last]
        assert held() == before
    assert dict(log.rollouts) == {name: kept.rollout(name) for name in kept.episode_ids()}
