"""What a round's checks and its guard add up to, and which of several patches is best."""

from collections.abc import Sequence

from execcritic.protocol.state import Seat, State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic.v1.turns_pb2 import SubmitPatch


def needed(must_pass: int, seats: int, frozen: int) -> int:
    """Says how many checks must pass.

    It shrinks with the share of seats that froze one, but stays a majority.
    """
    return min(frozen, max(frozen // 2 + 1, must_pass * frozen // seats)) if must_pass else frozen


def needed_in(state: State, checked: ev.RoundChecked) -> int:
    """Says how many checks must pass, by the rule under which the round was recorded."""
    must_pass, seats, frozen = state.spec.rules.must_pass, len(state.test_seats), len(state.frozen)
    if checked.by_majority or not (must_pass and frozen):
        return needed(must_pass, seats, frozen)
    return min(frozen, max(1, must_pass * frozen // seats))


def failing(checked: ev.RoundChecked) -> frozenset[str]:
    """Returns the hashes of the checks that do not pass."""
    return frozenset(check.bundle_sha256 for check in checked.checks if check.verdict != pb.VERDICT_PASS)


def passed(checked: ev.RoundChecked) -> int:
    return sum(check.verdict == pb.VERDICT_PASS for check in checked.checks)


def excuses(seat: Seat) -> tuple[frozenset[str], str]:
    """Returns the tests that the agent has answered for, and its answer, with the submission that is due.

    A reason covers only tests that were reported before it, so one given in advance silences nothing.
    """
    reported = frozenset(test.id for made in seat.rounds for test in made.checked.guard.broken)
    if reported and seat.submission and (reason := seat.submission.submit_patch.reason.strip()):
        return reported, reason
    return (seat.rounds[-1].excused, seat.rounds[-1].reason) if seat.rounds else (frozenset(), "")


def disputes(state: State, seat: Seat) -> bool:
    """Says whether the submission that is due declares wrong a check that has been seen to fail."""
    declared = state.spec.rules.fall_back and seat.submission and seat.submission.submit_patch.test_is_wrong
    return bool(declared) and any(passed(made.checked) < len(made.checked.checks) for made in seat.rounds)


def objections(seat: Seat, checked: ev.RoundChecked) -> tuple[frozenset[str], str]:
    """Returns the failing checks that the agent holds wrong, and why, with the submission that is due.

    As with `excuses`, a reason covers only checks whose failure the agent had been shown.
    """
    submit = seat.submission.submit_patch if seat.submission else SubmitPatch()
    shown = {check.bundle_sha256 for made in seat.rounds for check in made.checked.checks if check.failure}
    if shown and submit.test_is_wrong and (reason := submit.reason.strip()):
        return failing(checked) & shown, reason
    return (seat.rounds[-1].disputed, seat.rounds[-1].objection) if seat.rounds else (frozenset(), "")


def has_majority(state: State, checked: ev.RoundChecked) -> bool:
    return checked.by_majority and bool(checked.checks) and passed(checked) >= needed_in(state, checked)


def verdict(
    state: State, checked: ev.RoundChecked, excused: frozenset[str], disputed: frozenset[str]
) -> pb.Verdict.ValueType:
    """Gives a round's verdict.

    PASS needs enough PASSes under the frozen hashes, a dispute of the other checks, and a quiet guard. What
    is unclear is an ERROR.
    """
    if checked.error:
        return pb.VERDICT_ERROR
    if checked.invalid:
        return pb.VERDICT_INVALID
    if [check.bundle_sha256 for check in checked.checks] != [gate.bundle_sha256 for gate in state.frozen]:
        return pb.VERDICT_ERROR
    if any(check.verdict not in (pb.VERDICT_PASS, pb.VERDICT_FAIL) for check in checked.checks):
        return pb.VERDICT_ERROR
    if state.spec.rules.guard_files and not checked.HasField("guard"):
        return pb.VERDICT_ERROR
    if checked.flags or passed(checked) < needed_in(state, checked):
        return pb.VERDICT_FAIL
    if checked.by_majority and failing(checked) - disputed:
        return pb.VERDICT_FAIL
    if any(test.id not in excused for test in checked.guard.broken):
        return pb.VERDICT_FAIL
    return pb.VERDICT_PASS if checked.checks else pb.VERDICT_UNSPECIFIED


def standing(checked: ev.RoundChecked) -> ev.Standing:
    verdicts = [check.verdict for check in checked.checks]
    return ev.Standing(invalid=checked.invalid, verdicts=verdicts, broken=len(checked.guard.broken))


def merit(one: ev.Standing) -> tuple[bool, int, int]:
    return not one.invalid, list(one.verdicts).count(pb.VERDICT_PASS), -one.broken


def best(standings: Sequence[ev.Standing]) -> int:
    """Picks the best contender, and of equals the first."""
    return max(range(len(standings)), key=lambda index: merit(standings[index]))


def fairly_chosen(state: State, checked: ev.RoundChecked) -> bool:
    """Says whether Round 0 is the best of the contenders, if there are any."""
    standings = checked.standings
    if len(standings) != len(state.spec.contenders):
        return False
    if not standings:
        return True
    chosen = [index for index, one in enumerate(standings) if one.chosen]
    return chosen == [best(standings)] and merit(standings[chosen[0]]) == merit(standing(checked))
