"""Groups from live rollouts. It writes `requests` and `policies`, and reads the rollout topics."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar, cast

from execcritic.bus.publisher import Publisher
from execcritic.bus.tail import tail
from execcritic.bus.topics import LEARNER, ROLLOUT_TOPICS
from execcritic.errors import OperationalError
from execcritic.logs import Episode, Log
from execcritic.logs.store import LogWriter, log_folders
from execcritic.protocol.decide import followers
from execcritic.protocol.names import Role, role_of
from execcritic.protocol.rewards import RewardSettings
from execcritic.runs.budget import BudgetAllocator, check_budget, run_budget, usage_of
from execcritic.runs.reports import policies_of, report_of
from execcritic.settings import JobSettings, Settings
from execcritic.v1.episodes_pb2 import ENDING_BUDGET_SPENT
from execcritic.v1.events_pb2 import EpisodeCancelled, Event, PolicyPublished
from execcritic.v1.services_pb2 import Assignment, Cursor, TrainingJob
from execcritic_learner.data.batches import Batch, NoSignalError, shuffled_epochs
from execcritic_learner.data.groups import Group, training_group
from execcritic_learner.jobs.folder import JobFolder, Weights
from execcritic_learner.serving.loader import Loader

T = TypeVar("T")


class Live:
    """Rollouts are followed on a thread of their own, so they go on while the caller trains."""

    def __init__(self, job: TrainingJob, name: str, folder: JobFolder, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._train = JobSettings.model_validate_json(job.train)
        self._rewards = RewardSettings.model_validate_json(job.rewards)
        self._allocator = _open_allocator(job, self._train, folder)
        self._spent = False
        """An episode has run out of its share of the budget."""
        self._loader = Loader(settings.endpoint("repair" if job.role == "repair" else "test"), settings.home)
        self._publisher = Publisher(settings.kafka, LEARNER)
        # Each start has its own log, so a group that a killed start asked for is never trained on.
        self._log = LogWriter(folder.path / "rollouts" / f"{folder.last_step:06d}-{uuid.uuid4().hex[:6]}")
        self.asked: int = folder.state().get("asked", 0)
        """Groups so far, which is also the place in the order of the tasks."""
        self._order = islice(shuffled_epochs([*job.assignments], self._train.seed), self.asked, None)
        self._steps: dict[str, int] = {}
        self._step = 0
        self._open: dict[str, tuple[Role, list[str]]] = {}
        self._ready: deque[Group] = deque()
        self._taken = 0
        """Groups that are in the batch that is being made or trained."""
        self._changed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._following = self._call(self._begin())

    def publish(self, step: int, weights: Weights, more: bool) -> None:
        """Has the server load the weights, and then names them to the harness."""
        version = f"{self._name}-{step}"
        model = self._loader.load(weights, version)
        published = PolicyPublished(
            job=self._name, model=model, version=version, checkpoint=weights.adapter or weights.base
        )
        self._call(self._switch(step, published, more))
        self._loader.unload(f"{self._name}-{step - self._train.staleness - 2}")

    def batches(self) -> Iterator[Batch]:
        while True:
            yield self._call(self._collect())

    def close(self) -> None:
        self._call(self._end())
        self._publisher.close()
        self._log.close()

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _begin(self) -> asyncio.Task[None]:
        batches = tail(self._settings.kafka, ROLLOUT_TOPICS, None)
        await anext(batches)

        async def follow() -> None:
            async with contextlib.aclosing(batches):
                async for batch in batches:
                    if ours := [event for event in batch.events if event.run_id == self._log.run_id]:
                        self._log.append(ours, Cursor())
                        await self._gather()

        following = asyncio.create_task(follow())
        following.add_done_callback(lambda _: self._changed.set())
        return following

    async def _end(self) -> None:
        self._following.cancel()
        ended = EpisodeCancelled(reason="training ended")
        await self._publish(
            Event(run_id=self._log.run_id, episode_id=name, episode_cancelled=ended)
            for _, names in self._open.values()
            for name in names
        )

    async def _publish(self, events: Iterable[Event]) -> None:
        """Publishes events together, so that they share their writes."""
        await asyncio.gather(*map(self._publisher.publish, events))

    async def _switch(self, step: int, published: PolicyPublished, more: bool) -> None:
        await self._publisher.publish(Event(policy_published=published))
        self._steps[published.version] = self._step = step
        self._taken = 0
        if more:
            await self._ask()

    async def _gather(self) -> None:
        rollouts = self._log.rollouts
        for name, (role, names) in list(self._open.items()):
            if all(episode in rollouts and rollouts[episode].complete for episode in names):
                episodes = [Episode(episode, self._log.events(episode)) for episode in names]
                # The budget cuts the longest rollouts short, so from then on the groups would be biased.
                self._spent |= any(
                    one.state.ended and one.state.ended.ending == ENDING_BUDGET_SPENT for one in episodes
                )
                if not self._spent:
                    self._ready += self._groups(name, role, episodes)
                del self._open[name]
                for episode in episodes:
                    self._allocator.settle(episode.id, usage_of(report_of(episode.state)))
                    del rollouts[episode.id]
                self._changed.set()

    def _groups(self, name: str, role: Role, episodes: list[Episode]) -> Iterator[Group]:
        """Makes a group for each of the role's seats."""
        seats = [seat for seat in policies_of(episodes[0].state.spec) if role_of(seat) == role]
        for seat in seats:
            own = f"{name}.{seat}" if len(seats) > 1 else name
            yield training_group(own, episodes, seat, self._rewards, self._train.max_tokens)

    async def _collect(self) -> Batch:
        train, batch = self._train, Batch()
        for _ in range(train.groups * train.attempts):
            while not self._ready:
                if self._following.done():
                    self._following.result()
                if self._spent:
                    raise OperationalError(
                        f"the budget is spent after step {self._step}: an episode's share did not last. "
                        "Raise it, and run the same command to go on."
                    )
                await self._ask()
                await self._changed.wait()
                self._changed.clear()
            group = self._ready.popleft()
            oldest = min(
                (self._steps.get(version, -1 - train.staleness) for version, _ in group.sequences),
                default=self._step,
            )
            if self._step - oldest > train.staleness:
                batch.stale_groups += 1
            else:
                batch.offer(group, f"{self._name}-{self._step}")
            self._taken = len(batch.groups)
            if self._taken == train.groups:
                break
        if not batch.groups:
            raise NoSignalError(batch.why_empty())
        await self._ask()
        return batch

    async def _ask(self) -> None:
        """Keeps as many groups under way as can be trained before they are too stale."""
        train = self._train
        if self._spent:
            return
        ahead = train.staleness if train.steps is None else min(train.staleness, train.steps - self._step - 1)
        while (room := train.groups * (ahead + 1) - len(self._open) - len(self._ready) - self._taken) > 0:
            most = train.groups * (ahead + 1)
            await self._publish(e for _ in range(room) for e in self._open_group(next(self._order), most))

    def _open_group(self, assignment: Assignment, most: int) -> Iterator[Event]:
        """Makes the requests of one group.

        What is left of the budget is shared among the places that are free, of `most` groups.
        """
        places = (most - len(self._open)) * self._train.group_size
        self.asked += 1
        name = f"{self._log.run_id}.{self.asked}"
        names = [f"{name}.{sample}" for sample in range(self._train.group_size)]
        self._open[name] = (cast(Role, assignment.role), names)
        for sample, episode in enumerate(names):
            event = Event(run_id=self._log.run_id, episode_id=episode)
            spec = event.episode_requested.spec
            spec.CopyFrom(assignment.spec)
            spec.label, spec.sample = f"{self._name}/{self.asked}", sample
            for policy in followers(spec):
                policy.follow = self._name
            allowance = self._allocator.share(spec, places - sample)
            self._allocator.promise(episode, allowance)
            event.episode_requested.allowance.CopyFrom(allowance)
            yield event


def _open_allocator(job: TrainingJob, settings: JobSettings, folder: JobFolder) -> BudgetAllocator:
    """Opens the budget of the whole job, so what its earlier starts spent counts."""
    budget = run_budget(settings.budget, settings.prices)
    check_budget(budget, (assignment.spec for assignment in job.assignments))
    allocator = BudgetAllocator(budget, int(time.time() * 1000))
    for log in map(Log, log_folders(folder.path) if budget.tokens or budget.money else ()):
        for name in log.episode_ids():
            allocator.settle(name, usage_of(report_of(log.rollout(name).state)))
    return allocator
