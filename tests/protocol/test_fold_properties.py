"""No order, repetition or forgery of events can break the protocol's promises."""

from hypothesis import given, settings
from hypothesis import strategies as st

from execcritic.protocol.bundles import bundle_sha256
from execcritic.protocol.checks import disputes, failing, has_majority
from execcritic.protocol.decide import Do, decide, ending
from execcritic.protocol.fold import fold, fold_all
from execcritic.protocol.groups import members_of
from execcritic.protocol.names import MASKING
from execcritic.protocol.observations import observe
from execcritic.protocol.results import result_of
from execcritic.protocol.rules import Rules
from execcritic.protocol.state import State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic.v1.turns_pb2 import Call, CallResult, SubmitPatch, SubmitTest, Usage

RULES = Rules(
    test_turns=4,
    test_submissions=2,
    round0_turns=3,
    revision_turns=2,
    max_revisions=2,
    max_tokens=1000,
    max_bad_replies=2,
)
SECRET = b"THE-TEST-SOURCE"
randoms = st.randoms(use_true_random=True)


def request(rng):
    policy = pb.Policy(model="m")
    seats = rng.choice([0, 1, 1, 1, 2, 3])
    rules = RULES.guarded(seats) if rng.random() < 0.4 else RULES
    spec = pb.EpisodeSpec(task_sha256="t", rules=rules.message(), repair_policy=policy)
    spec.tests.extend([pb.TestSource(policy=policy)] * seats)
    if rng.random() < 0.2:
        spec.supplied_patch = b"supplied"
    return ev.Event(episode_requested=ev.EpisodeRequested(spec=spec))


def turn(rng, seat, number):
    patch = SubmitPatch(final=rng.random() < 0.1, reason=rng.choice(["", "because"]))
    patch.test_is_wrong = rng.random() < 0.3
    submit = Call(submit_patch=patch) if seat == "repair" else Call(submit_test=SubmitTest())
    call = rng.choice([submit, submit, submit, Call(bash="ls"), Call(bash="ls"), Call(malformed="?")])
    usage = Usage(prompt_tokens=rng.choice([10] * 20 + [2000]))
    stop = rng.choice([0] * 40 + [pb.ENDING_CONTEXT_OVERFLOW, pb.ENDING_MODEL_UNAVAILABLE, pb.ENDING_PASSED])
    return ev.TurnExecuted(
        turn=number, calls=[call], results=[CallResult(submitted=call is submit)], usage=usage, stop=stop
    )


def gated(rng):
    bundle = pb.Bundle(patch=SECRET + rng.randbytes(2).hex().encode())
    if rng.random() < 0.3:
        return ev.BundleGated(bundle=bundle, refusal=pb.REFUSAL_PASSES_ON_BASE)
    return ev.BundleGated(bundle=bundle, bundle_sha256=bundle_sha256(bundle))


def checked(rng, state):
    verdicts = [pb.VERDICT_FAIL] * 6 + [pb.VERDICT_PASS] * 3 + [pb.VERDICT_ERROR, pb.VERDICT_UNSPECIFIED]
    checks = [pb.Check(bundle_sha256=g.bundle_sha256, verdict=rng.choice(verdicts)) for g in state.frozen]
    if rng.random() < 0.5:
        for check in rng.sample(checks, len(checks) * 2 // 3):
            check.verdict = pb.VERDICT_PASS
    for check in checks:
        check.failure = "shown" * (check.verdict == pb.VERDICT_FAIL)
    fault = rng.choice([{}] * 8 + [{"error": "lost"}, {"invalid": "empty"}, {"flags": ["reads_tests"]}])
    guards = [ev.Guard()] * 6 + [ev.Guard(broken=[{"id": name}]) for name in "ab"] + [None]
    guard = rng.choice(guards) if state.started and state.spec.rules.guard_files else None
    return ev.RoundChecked(patch=b"p", checks=checks, guard=guard, by_majority=True, **fault)


def make(rng, state, move):
    at = {"seat": move.seat, "step": move.step}
    match move.do:
        case Do.START:
            return ev.Event(**at, episode_started=ev.EpisodeStarted(spec=state.requested))
        case Do.PREPARE:
            return ev.Event(**at, environment_prepared=ev.EnvironmentPrepared(base_tree="b"))
        case Do.ASK:
            return ev.Event(seat=move.seat, step=state.seats[move.seat].turns, turn_taken=ev.TurnTaken())
        case Do.EXECUTE:
            return ev.Event(**at, turn_executed=turn(rng, move.seat, state.seats[move.seat].turns))
        case Do.GATE:
            return ev.Event(**at, bundle_gated=gated(rng))
        case Do.CHECK:
            made = checked(rng, state)
            ends = disputes(state, state.repair) and not has_majority(state, made)
            return ev.Event(**at, round_checked=ev.RoundChecked(unchanged=True) if ends else made)
    return ev.Event(**at, episode_ended=ending(state))


def play(rng):
    events = [request(rng)]
    state = fold_all(events)
    while moves := decide(state):
        events.append(make(rng, state, rng.choice(moves)))
        after = fold(state, events[-1])
        assert after is not state, "the fold refused a move that decide asked for"
        state = after
    return events


def forge(rng, state):
    """An event of any kind that claims the very step that is next, whatever is due."""
    seat = rng.choice([None, *state.seats.values()])
    if seat is None:
        return ev.Event(step=state.step, episode_ended=ev.EpisodeEnded(ending=pb.ENDING_PASSED))
    kind = rng.choice(
        [
            {"turn_executed": turn(rng, seat.name, seat.turns)},
            {"bundle_gated": gated(rng)},
            {"round_checked": checked(rng, state)},
        ]
    )
    return ev.Event(seat=seat.name, step=seat.step, **kind)


def hostile_states(rng):
    pool = [event for _ in range(3) for event in play(rng) for _ in range(rng.choice([1, 1, 2]))]
    order = sorted(range(len(pool)), key=lambda index: index + rng.gauss(0, 2))
    state = State()
    for index in order:
        for event in [pool[index], *([forge(rng, state)] if rng.random() < 0.5 else [])]:
            state = fold(state, event)
            yield state


@settings(max_examples=300)
@given(randoms)
def test_a_frozen_bundle_never_changes(rng):
    frozen = {}
    for state in hostile_states(rng):
        now = {seat.name: seat.frozen.SerializeToString() for seat in state.test_seats if seat.frozen}
        assert frozen.items() <= now.items()
        assert all(gate.bundle_sha256 == bundle_sha256(gate.bundle) for gate in state.frozen)
        frozen = now


@settings(max_examples=300)
@given(randoms)
def test_no_budget_is_exceeded(rng):
    turns_when_spent = {}
    for state in hostile_states(rng):
        for seat in state.seats.values():
            assert seat.round_turns <= state.round_turn_limit(seat)
            assert len(seat.gates) <= RULES.test_submissions
            assert len(seat.rounds) <= RULES.max_revisions + 1
            if seat.tokens >= RULES.max_tokens:
                assert turns_when_spent.setdefault(seat.name, seat.turns) == seat.turns


@settings(max_examples=300)
@given(randoms)
def test_an_error_never_becomes_a_pass(rng):
    for state in hostile_states(rng):
        rounds = state.repair.rounds if state.repair else ()
        for made in rounds:
            if made.checked.error or any(c.verdict == pb.VERDICT_ERROR for c in made.checked.checks):
                assert made.verdict != pb.VERDICT_PASS
            if made.verdict == pb.VERDICT_ERROR:
                assert made is rounds[-1]
                assert not state.ended or state.ended.ending in MASKING
        if state.ended and state.ended.ending == pb.ENDING_PASSED:
            last = rounds[-1].checked
            assert [c.bundle_sha256 for c in last.checks] == [gate.bundle_sha256 for gate in state.frozen]
            passed = [c.verdict == pb.VERDICT_PASS for c in last.checks]
            assert 2 * sum(passed) > len(passed) and not last.flags
            shown = set().union(*(failing(made.checked) for made in rounds[:-1]))
            assert all(passed) or (failing(last) <= shown and rounds[-1].objection)
            assert all(passed) or state.spec.rules.must_pass
            assert last.HasField("guard") or not state.spec.rules.guard_files
            reported = {test.id for made in rounds[:-1] for test in made.checked.guard.broken}
            assert {test.id for test in last.guard.broken} <= reported


@settings(max_examples=300)
@given(randoms)
def test_under_the_fall_back_a_revision_stands_only_if_it_passed_or_has_the_majority(rng):
    state = fold_all(play(rng))
    if state.spec.rules.fall_back and state.frozen and state.submitted:
        valid = [made for made in state.repair.rounds if made.verdict != pb.VERDICT_INVALID]
        if any(made.majority for made in state.repair.rounds):
            assert 2 * len(failing(state.submitted.checked)) < len(state.frozen)
        else:
            assert state.submitted.verdict == pb.VERDICT_PASS or not valid or state.submitted is valid[0]


@given(randoms)
def test_repeated_events_change_nothing(rng):
    events = play(rng)
    noisy = [e for index, event in enumerate(events) for e in (event, rng.choice(events[: index + 1]))]
    assert fold_all(noisy) == fold_all(events)


@settings(max_examples=300)
@given(randoms)
def test_every_episode_ends_and_a_masked_one_has_no_reward(rng):
    judged = ev.Event(episode_judged=ev.EpisodeJudged(last=ev.Grade(resolved=True)))
    state = fold_all([*play(rng), judged])
    row = result_of("e", state)
    assert row.ending != "unspecified"
    assert not row.masked or not members_of("r", "e", state)


@given(randoms)
def test_no_observation_of_the_repair_seat_holds_the_bundle(rng):
    state = State()
    for event in play(rng):
        state = fold(state, event)
        if any(move.do == Do.ASK and move.seat == "repair" for move in decide(state)):
            assert SECRET not in observe(state, state.repair).SerializeToString()
