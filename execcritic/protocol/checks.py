"""What a round's checks and its guard add up to, and which of several patches is best."""

from collections.abc import Sequence

from execcritic.protocol.state import Seat, State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev


def needed(must_pass: int, seats: int, frozen: int) -> int:
    """How many checks must pass. It shrinks with the share of seats that froze one, but never to none."""
    return min(frozen, max(1, must_pass * frozen // seats)) if must_pass and frozen else frozen


def needed_in(state: State) -> int:
    return needed(state.spec.rules.must_pass, len(state.test_seats), len(state.frozen))


def passed(checked: ev.RoundChecked) -> int:
    return sum(check.verdict == pb.VERDICT_PASS for check in checked.checks)


def excuses(seat: Seat) -> tuple[frozenset[str], str]:
    """The tests that the agent has answered for, and its answer, with the submission that is due.

    A reason covers only tests that were reported before it, so one given in advance silences nothing.
    """
    reported = frozenset(test.id for made in seat.rounds for test in made.checked.guard.broken)
    if reported and seat.submission and (reason := seat.submission.submit_patch.reason.strip()):
        return reported, reason
    return (seat.rounds[-1].excused, seat.rounds[-1].reason) if seat.rounds else (frozenset(), "")


def disputes(state: State, seat: Seat) -> bool:
    """Whether the submission that is due declares wrong a check that has been seen to fail."""
    declared = state.spec.rules.fall_back and seat.submission and seat.submission.submit_patch.test_is_wrong
    return bool(declared) and any(passed(made.checked) < len(made.checked.checks) for made in seat.rounds)


def verdict(state: State, checked: ev.RoundChecked, excused: frozenset[str]) -> pb.Verdict.ValueType:
    """PASS needs enough PASSes under the frozen hashes, and a quiet guard. What is unclear is an ERROR."""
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
    if passed(checked) < needed_in(state) or any(test.id not in excused for test in checked.guard.broken):
        return pb.VERDICT_FAIL
    return pb.VERDICT_PASS if checked.checks else pb.VERDICT_UNSPECIFIED


def standing(checked: ev.RoundChecked) -> ev.Standing:
    verdicts = [check.verdict for check in checked.checks]
    return ev.Standing(invalid=checked.invalid, verdicts=verdicts, broken=len(checked.guard.broken))


def merit(one: ev.Standing) -> tuple[bool, int, int]:
    return not one.invalid, list(one.verdicts).count(pb.VERDICT_PASS), -one.broken


def best(standings: Sequence[ev.Standing]) -> int:
    """Of equals, the first."""
    return max(range(len(standings)), key=lambda index: merit(standings[index]))


def fairly_chosen(state: State, checked: ev.RoundChecked) -> bool:
    """Whether Round 0 is the best of the contenders, if there are any."""
    standings = checked.standings
    if len(standings) != len(state.spec.contenders):
        return False
    if not standings:
        return True
    chosen = [index for index, one in enumerate(standings) if one.chosen]
    return chosen == [best(standings)] and merit(standings[chosen[0]]) == merit(standing(checked))
