"""The rules of a run, with no broker: events go straight into the fold."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from execcritic import Log
from execcritic.runs import registry
from execcritic.runs.registry import RunRegistry
from execcritic.runs.schedule import decide
from execcritic.runs.slots import completed, slots_of, spec_sha256
from execcritic.runs.status import status_of
from execcritic.v1 import episodes_pb2 as ep
from execcritic.v1 import runs_pb2 as pb
from execcritic.v1.events_pb2 import EarlierAttempt, Event
from support import KEPT

OUTAGE, BROKEN, SPENT = ep.ENDING_MODEL_UNAVAILABLE, ep.ENDING_HARNESS_ERROR, ep.ENDING_BUDGET_SPENT


def spec_of(**fields):
    return pb.RunSpec(episodes=[{"instance_id": "t"}], repair_policy={"model": "m"}, **fields)


def done(ending=ep.ENDING_SUBMITTED, tokens=0):
    masked = "fault: its reason" if ending >= OUTAGE else ""
    return {
        "phase": pb.EPISODE_PHASE_DONE,
        "ending": ending,
        "masked": masked,
        "usage": {"m": {"prompt": tokens}},
    }


class Cluster:
    def __init__(self, **fields):
        self.registry, self.log, self.now_ms = RunRegistry(), [], 0
        self.submit(**fields)

    @property
    def run(self):
        return self.registry.runs["r"]

    @property
    def status(self):
        return status_of(self.run)

    def write(self, **fields):
        event = Event(run_id="r", **fields)
        while event:
            self.log.append(event)
            self.registry.apply(event)
            event = decide(self.run, self.now_ms)

    def submit(self, resume_id="", earlier=(), **fields):
        self.write(run_submitted={"spec": spec_of(**fields), "resume_id": resume_id, "earlier": earlier})

    def end(self, *arguments, name=None, **fields):
        name = name or min(self.run.open)
        self.write(episode_id=name, episode_reported=done(*arguments, **fields))
        return name

    def share(self, name):
        return self.run.attempts[name].allowance.purses["repair"].tokens


def test_the_preset_gives_seats_and_rules_and_a_given_rule_stays():
    (spec,) = completed(spec_of(preset="guarded", test_policy={"model": "w"}, rules={"guard_files": 0}))
    assert (len(spec.tests), spec.label, spec.preset) == (3, "m", "guarded")
    assert (spec.rules.must_pass, spec.rules.fall_back, spec.rules.guard_files) == (2, True, 0)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"preset": "strict"}, "no preset"),
        ({"rules": {"turns": 1}}, "turns"),
        ({"samples": 2**31}, "Split it"),
    ],
)
def test_a_bad_spec_is_refused(fields, said):
    with pytest.raises(ValueError, match=said):
        list(completed(spec_of(**fields)))


@pytest.mark.parametrize("name", ["sealed", "guarded"])
def test_a_released_log_has_the_slots_and_seeds_that_its_run_would_get_now(name):
    log = Log(KEPT / name)
    for episode in log:
        before = episode.state.requested
        asked = pb.RunSpec(episodes=[{"instance_id": before.instance_id, "label": before.label}])
        (slot,) = slots_of(log.run_id, asked)
        assert (f"{slot.id}.1", slot.spec.seed) == (episode.id, before.seed)


def test_a_masked_episode_is_retried_as_often_as_asked():
    cluster = Cluster(retries=2)
    assert [cluster.end(BROKEN)[-2:] for _ in range(3)] == [".1", ".2", ".3"]
    status = cluster.status
    assert (status.done, status.state, status.masked, status.retried) == (True, pb.RUN_STATE_FINISHED, 1, 2)


@pytest.mark.parametrize("ending", [ep.ENDING_ENVIRONMENT_FAILED, ep.ENDING_CANCELLED, SPENT])
def test_what_would_end_the_same_is_retried_only_by_resuming(ending):
    cluster = Cluster()
    cluster.end(ending)
    assert cluster.status.done
    cluster.submit("again")
    assert cluster.end().endswith(".2")
    assert (cluster.status.finished, cluster.status.total) == (1, 1)


def test_three_outages_in_a_row_stop_a_run_and_two_do_not():
    cluster = Cluster(samples=10, concurrency=1)
    for ending in (OUTAGE, OUTAGE, ep.ENDING_SUBMITTED, OUTAGE, OUTAGE):
        cluster.end(ending)
    assert cluster.status.state == pb.RUN_STATE_RUNNING
    cluster.end(OUTAGE)
    status = cluster.status
    assert (status.state, status.detail, status.done) == (pb.RUN_STATE_STOPPED_EARLY, "its reason", True)
    assert (status.finished, status.masked, status.waiting) == (1, 5, 4)


def test_an_early_stop_cancels_only_what_has_not_started():
    cluster = Cluster(samples=5)
    playing, queued, *rest = cluster.run.open
    cluster.write(episode_id=playing, episode_reported={"phase": pb.EPISODE_PHASE_PLAYING})
    for name in rest:
        cluster.end(OUTAGE, name=name)
    assert queued in cluster.run.cancelling
    assert playing not in cluster.run.cancelling


def test_what_an_episode_leaves_goes_to_the_next_and_a_spent_share_stops_the_run():
    cluster = Cluster(samples=4, concurrency=2, budget={"tokens": 1000})
    first, second = cluster.run.open
    assert (cluster.share(first), cluster.share(second)) == (500, 500)
    cluster.end(name=first, tokens=100)
    (third,) = set(cluster.run.open) - {second}
    assert cluster.share(third) == 400
    cluster.end(SPENT, name=second, tokens=490)
    cluster.end(name=third)
    status = cluster.status
    assert (status.state, status.waiting, status.tokens) == (pb.RUN_STATE_BUDGET_SPENT, 1, 590)


def test_no_episode_starts_after_the_deadline():
    cluster = Cluster(samples=2, concurrency=1, budget={"seconds": 5})
    cluster.now_ms = 5000
    cluster.end()
    assert (cluster.status.state, cluster.status.waiting) == (pb.RUN_STATE_BUDGET_SPENT, 1)


def test_the_share_of_a_lost_episode_does_not_come_back_until_it_is_found():
    cluster = Cluster(budget={"tokens": 1000})
    (name,) = cluster.run.open
    cluster.write(episode_id=name, episode_reported=done(ep.ENDING_CANCELLED) | {"lost": True})
    assert not cluster.registry.was_played("r", name)
    assert cluster.run.allocator.share(ep.EpisodeSpec(repair_policy={}), 1).purses["repair"].tokens == 0
    cluster.end(ep.ENDING_CANCELLED, name=name, tokens=300)
    cluster.submit("again", budget={"tokens": 1000})
    assert cluster.share(min(cluster.run.open)) == 700


@pytest.mark.parametrize("change", [{"rules": {"max_revisions": 1}}, {"budget": {"tokens": 1000}}])
def test_resuming_replaces_open_episodes_that_no_longer_fit_before_it_starts_others(change):
    cluster = Cluster(samples=1)
    (name,) = cluster.run.open
    cluster.submit("again", samples=2, **change)
    assert list(cluster.run.cancelling) == list(cluster.run.open) == [name]
    cluster.end(ep.ENDING_CANCELLED)
    assert sorted(name[-2:] for name in cluster.run.open) == [".1", ".2"]


def test_a_log_brings_its_results_and_its_spending_to_a_cluster_that_never_saw_them():
    kept, failed, _ = slots_of("r", spec_of(samples=3))
    earlier = [
        EarlierAttempt(
            episode_id=f"{slot.id}.1", spec_sha256=spec_sha256(slot.spec), report=done(ending, 100)
        )
        for slot, ending in ((kept, ep.ENDING_SUBMITTED), (failed, OUTAGE))
    ]
    cluster = Cluster(resume_id="a", earlier=earlier, samples=3, budget={"tokens": 1000})
    assert f"{failed.id}.2" in cluster.run.open
    assert [cluster.share(name) for name in cluster.run.open] == [400, 400]
    assert (cluster.status.finished, cluster.status.total) == (1, 3)


def test_only_so_many_single_episodes_are_remembered(monkeypatch):
    monkeypatch.setattr(registry, "SINGLES_KEPT", 2)
    runs = RunRegistry()
    for name in "aabcc":
        runs.apply(Event(run_id=name, episode_id=name, episode_reported=done()))
    assert [runs.was_played(name, name) for name in "abc"] == [False, True, True]
    assert list(runs.runs) == ["b", "c"]


ENDINGS = st.sampled_from([ep.ENDING_SUBMITTED] * 4 + [OUTAGE, BROKEN, SPENT, ep.ENDING_CANCELLED])
MOVES = st.tuples(
    st.sampled_from(["end"] * 5 + ["repeat", "repeat", "cancel", "resume"]), st.integers(0, 999), ENDINGS
)


@given(st.integers(1, 8), st.integers(0, 3), st.lists(MOVES, max_size=40))
def test_no_order_of_events_overspends_overfills_or_plays_a_slot_twice(samples, concurrency, moves):
    fields = {"samples": samples, "concurrency": concurrency, "budget": {"tokens": 10_000}}
    cluster = Cluster(**fields)
    for number, (move, choice, ending) in enumerate(moves):
        run, old = cluster.run, cluster.log[choice % len(cluster.log)]
        if move == "end" and run.open:
            name = sorted(run.open)[choice % len(run.open)]
            cluster.end(ending, name=name, tokens=cluster.share(name) * choice // 999)
        elif move == "repeat" and old.run_stopped.detail != "by hand":
            before = cluster.status
            cluster.registry.apply(old)
            assert cluster.status == before
        elif move == "cancel":
            cluster.write(
                run_stopped={"state": pb.RUN_STATE_CANCELLED, "detail": "by hand", "drain": choice % 2}
            )
        elif move == "resume":
            cluster.submit(str(number), **fields)
        assert cluster.status.tokens + sum(map(cluster.share, run.open)) <= 10_000
        assert len(run.open) <= (concurrency or samples)
        assert cluster.status.total == samples
        good = [name[:-2] for name, one in run.attempts.items() if not one.report.masked]
        assert len(good) == len(set(good))
    while cluster.run.open:
        cluster.end()
    assert cluster.status.done
