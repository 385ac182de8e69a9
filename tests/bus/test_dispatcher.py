"""What a replica does with its episodes when partitions move. The updates are those that a follower gives."""

import asyncio
import threading
import time

import pytest

from execcritic.bus import dispatcher
from execcritic.bus.group_consumer import GroupConsumer, Update
from execcritic.bus.linger import Linger
from execcritic.settings import KafkaSettings
from execcritic.v1.events_pb2 import Event


class Replica:
    def __init__(self):
        self.started, self.cancelled, self.seen = [], [], []
        settings = KafkaSettings(session_seconds=1)
        self.dispatcher = dispatcher.Dispatcher(settings, "u", [], lambda e: e.step == 0, self._handle, 2)

    async def _handle(self, inbox):
        self.started.append(inbox.episode_id)
        try:
            await inbox.admit()
            while True:
                for event in inbox.take():
                    self.seen.append((event.episode_id, event.step))
                    if event.step == 9:
                        return
                    if event.step == 8:
                        raise ValueError("cannot be handled")
                await inbox.filled()
        except asyncio.CancelledError:
            self.cancelled.append(inbox.episode_id)
            raise

    async def read(self, generation, text="", at=1, caught_up=True, forgotten=()):
        events = [Event(episode_id=name, step=int(step), time={"seconds": at}) for name, step in text.split()]
        self.dispatcher._deliver(Update(generation, events, forgotten, caught_up))
        for _ in range(10):
            await asyncio.sleep(0)


def test_a_rebalance_keeps_what_stays_and_cancels_what_has_gone():
    async def story():
        replica = Replica()
        await replica.read(1, "a0 b0 c0")
        await replica.read(3, "a0 a1", caught_up=False)
        assert (replica.cancelled, ("a", 1) in replica.seen) == ([], False)
        await replica.read(3, "c0 c1")
        assert (replica.started, replica.cancelled) == (["a", "b", "c"], ["b"])
        assert {("a", 1), ("c", 1)} <= set(replica.seen)
        await replica.read(1, "a9")
        assert replica.dispatcher.load().running == 2

    asyncio.run(story())


def test_a_deposed_owners_opening_does_not_open_a_finished_episode():
    async def story():
        replica = Replica()
        await replica.read(1, "a0 a9", at=5)
        await replica.read(1, forgotten=["a"])
        await replica.read(1, "a0", at=4)
        assert replica.started == ["a"]
        await replica.read(1, forgotten=["a"])
        await replica.read(1, "a0", at=6)
        assert replica.started == ["a", "a"]

    asyncio.run(story())


def test_an_episode_that_cannot_be_handled_is_skipped_with_its_reason(caplog):
    async def story():
        replica = Replica()
        await replica.read(1, "a0 a8 b0 b8 c0 c1")
        assert ("c", 1) in replica.seen

    asyncio.run(story())
    assert "skipped episode a" in caplog.text
    assert "cannot be handled" in caplog.text


def test_a_replica_that_was_frozen_acts_on_nothing_that_it_knew(monkeypatch):
    monkeypatch.setattr(GroupConsumer, "run", lambda follower: follower._stopping.wait())
    woke = threading.Event()

    async def story():
        async def handle(inbox):
            await asyncio.sleep(0.5)
            woke.set()

        replica = Replica()
        replica.dispatcher._handle = handle
        running = asyncio.create_task(replica.dispatcher.run())
        await replica.read(0, "a0")
        time.sleep(1)  # noqa: ASYNC251
        await asyncio.sleep(0.05)
        running.cancel()

    asyncio.run(story())
    assert not woke.is_set()


def test_a_lone_episode_never_waits_to_be_batched():
    pace = Linger()
    assert [pace.after("a"), pace.after("a", "a"), pace.after()] == [0, 0, 0]
    assert pace.after(*map(str, range(1000))) == pytest.approx(0.06)
