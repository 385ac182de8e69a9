"""Decides a run's next event, as a pure function of its state and the time."""

from itertools import islice

from execcritic.runs.slots import split_attempt
from execcritic.runs.state import Run
from execcritic.v1 import episodes_pb2 as episodes
from execcritic.v1 import events_pb2 as ev
from execcritic.v1 import runs_pb2 as pb

OUTAGES_IN_A_ROW = 3
EPISODES_AT_ONCE = 1000
"""The most that one event schedules."""


def decide(run: Run, now_ms: int) -> ev.Event | None:
    if run.stopped or run.done:
        return None
    event = ev.Event(run_id=run.id, step=run.step)
    if stop := _due_stop(run, now_ms):
        event.run_stopped.CopyFrom(stop)
        return event
    # The shares of cancelled episodes come back before any new one is given.
    places = 0 if run.cancelling else _free_places(run)
    if places <= 0:
        return None
    for slot_id in islice(run.waiting, min(places, EPISODES_AT_ONCE)):
        allowance = run.allocator.share(run.slots[slot_id].template, among=places)
        event.episodes_scheduled.allowances[run.next_attempt(slot_id)].CopyFrom(allowance)
    return event


def _free_places(run: Run) -> int:
    if not (run.concurrency and run.waiting):
        return len(run.waiting)
    taken = sum(split_attempt(name)[0] in run.slots for name in run.open)
    return min(run.concurrency - taken, len(run.waiting))


def _due_stop(run: Run, now_ms: int) -> ev.RunStopped | None:
    if run.waiting and (
        episodes.ENDING_BUDGET_SPENT in run.last_fault or now_ms >= run.allocator.deadline_ms
    ):
        return ev.RunStopped(state=pb.RUN_STATE_BUDGET_SPENT, detail="the budget is spent", drain=True)
    outage = run.last_fault[episodes.ENDING_MODEL_UNAVAILABLE] if run.outages >= OUTAGES_IN_A_ROW else None
    cause = run.last_fault.get(episodes.ENDING_DISK_FULL, outage)
    unstarted = (attempt.report.phase <= pb.EPISODE_PHASE_WAITING for attempt in run.open.values())
    if cause is not None and (run.waiting or any(unstarted)):
        return ev.RunStopped(state=pb.RUN_STATE_STOPPED_EARLY, detail=cause, drain=True)
    return None
