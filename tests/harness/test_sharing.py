"""Runs that a group shares, and those that it must not."""

import asyncio

import pytest

from execcritic.v1.episodes_pb2 import EpisodeSpec
from execcritic_harness.execution.memo import Memo
from support import COMMAND, diff

RANDOM = "import uuid\ndef test_it():\n    raise KeyError(uuid.uuid4())\n"


def test_a_run_is_made_once_for_a_group_and_again_for_a_repeat_or_another_group(driver, calc):
    tests = driver.patch(calc, diff("tests/test_new.py", RANDOM))

    def said(label, sample=0, repeat=0):
        executor = driver.executor.for_group("run", EpisodeSpec(label=label, sample=sample))
        return driver.wait(executor.execute(calc, b"", tests, COMMAND, 60, repeat)).report.summary()

    first = said("a")
    assert [other == first for other in (said("a", sample=1), said("a", repeat=1), said("b"))] == [
        True,
        False,
        False,
    ]


def test_work_goes_on_while_anyone_waits_and_what_is_not_to_be_kept_is_done_again():
    async def play():
        memo, started, release = Memo(), [], asyncio.Event()

        async def work():
            started.append(asyncio.current_task())
            await release.wait()
            return len(started)

        first, second, alone = (asyncio.create_task(memo.once(key, work, lambda n: False)) for key in "aab")
        await asyncio.sleep(0.01)
        first.cancel(), alone.cancel()
        with pytest.raises(asyncio.CancelledError):
            await alone
        assert [task.cancelled() for task in started] == [False, True]
        release.set()
        return await second, await memo.once("a", work)

    assert asyncio.run(play()) == (2, 3)
