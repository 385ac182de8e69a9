import json

import pytest

from execcritic.analysis.reasons import why
from execcritic.analysis.timeline import intervals, seconds_by_kind
from execcritic.errors import InputError
from execcritic.logs import Log
from support.generated_logs import rewrite


@pytest.mark.parametrize(
    ("name", "line"),
    {
        "rescued": "passed: the frozen test passed after revision 1. Resolved: feedback rescued it.",
        "harmed": "Not resolved, though Round 0 was: feedback harmed it.",
        "untested": "kept replying with no usable action before it submitted, so Round 0 stands",
    }.items(),
)
def test_the_first_line_says_why(command, log, name, line):
    assert line in command("show", log, name).splitlines()[0]


def test_the_story_is_told_in_order(command, log):
    story = command("show", log, "rescued")
    for part in (
        *("REFUSED (passes_on_base, behaviour)", "FROZEN as", "+    assert calc.mean([1, 2]) == 1.5"),
        *("round 0: FAIL", "+# a try", "assert 1 == 1.5", "round 1: PASS", "the test passes on Gold"),
        *("passes 1 of 1 right candidates, and fails 1 of 1 wrong ones", "Round 0 was not resolved"),
        *("Rewards: test 1, repair 1", "repair 135 in and 15 out, in 5 turns", "Time: "),
    ):
        assert part in story
        story = story[story.index(part) :]


def test_a_turn_is_shown_as_its_model_saw_it(command, log):
    chat = json.loads(command("show", log, "rescued", "--turn", "Repair:3", "--json"))
    assert [m["role"] for m in chat["messages"]] == [
        "system",
        "user",
        *["assistant", "tool"] * 3,
        "assistant",
    ]
    assert chat["messages"][-2]["content"].startswith("Verdict: FAIL")
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["bash", "submit_patch"]
    assert "REFUSED (passes_on_base)" in command("show", log, "rescued", "--turn", "test:2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "has no episode nothing"),
        (["--turn", "repair:0"], "3 episodes match"),
        (["rescued", "--turn", "3"], "a seat and a number"),
        (["rescued", "--turn", "repair:5"], "repair has 5"),
        (["rescued", "--turn", "judge:0"], "no turn 0 of judge"),
    ],
)
def test_a_wrong_name_gets_its_cure(command, log, arguments, message):
    with pytest.raises(InputError, match=message):
        command("show", log, *arguments)


def test_a_models_text_stays_text_and_a_player_is_named(command, log):
    episode = Log(log).only("rescued")
    for event in episode.events:
        if event.HasField("turn_executed") and event.seat == "repair":
            event.turn_executed.player = "[bold]a client\x1b[2J"
    rewrite(log, episode.id, episode.events)
    story = command("show", log, "rescued")
    assert "repair was played by [bold]a client\\x1b[2J" in story
    assert "\x1b" not in story


def test_an_episode_is_shown_while_it_runs(command, log):
    episode = Log(log).only("rescued")
    for count in (0, 1, 2, 9, -2, -1):
        rewrite(log, episode.id, episode.events[:count])
        assert command("show", log, "rescued").startswith("Unfinished")


def test_a_folder_of_logs_is_shown_as_one(command, log):
    assert len(command("show", log.parent).splitlines()) == 3
    assert command("show", log.parent, "harmed") == command("show", log, "harmed")


def test_every_ending_has_a_reason_and_a_seats_time_has_no_gaps(many):
    for episode in Log(many):
        assert why(episode.state).startswith((episode.result().ending, "Masked"))
        found = intervals(episode)
        for name, seat in episode.state.seats.items():
            own = [interval for interval in found if interval.seat == name]
            assert [s.end_ns for s in own[:-1]] == [s.start_ns for s in own[1:]]
            thought = sum(turn.usage.model_seconds for turn in episode.turns(seat.name))
            assert seconds_by_kind(own)["model"] == pytest.approx(thought)
