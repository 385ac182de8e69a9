"""Events in words, for live progress and for `show`."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from execcritic.protocol.names import MASKING, ending_name, role_of
from execcritic.protocol.results import result_of
from execcritic.protocol.state import State
from execcritic.text import uncoloured
from execcritic.v1 import events_pb2 as ev
from execcritic_cli.render.terminal import plain
from execcritic_cli.render.verdicts import Line, gate_lines, judge_lines, round_lines, standing_lines

BRIEF_CHARS = 90
BRIEF_LINES = 12

_WHO_STYLE = {"test": "cyan", "repair": "magenta", "harness": "bold", "judge": "bold"}
_DIFF_STYLE = {r"\+": "green", "-": "red", "@@": "cyan"}


def narrate(event: ev.Event, state: State, full: bool) -> Iterator[Text]:
    """Yields the lines that tell an event, given the state after it. With `full`, nothing is shortened."""
    for who, text, style in _lines(event, state, full):
        if who:
            yield plain(f"{who:<8}", _WHO_STYLE[who.partition("-")[0]]) + plain(
                text.replace("\n", "\n" + " " * 8), style
            )
        elif text.strip():
            lines = (text if style == "diff" else uncoloured(text)).strip("\n").split("\n")
            shown = lines if full or len(lines) <= BRIEF_LINES else [*lines[:BRIEF_LINES], "..."]
            quoted = plain(textwrap.indent("\n".join(shown), " " * 10), "" if style == "diff" else style)
            for sign, colour in _DIFF_STYLE.items() if style == "diff" else ():
                quoted.highlight_regex(f"(?m)^ {{10}}{sign}.*", colour)
            yield quoted


def outcome(name: str, state: State) -> Text:
    """Sums up a finished episode in one line."""
    row = result_of(name, state)
    facts = [] if row.gate == "skipped" else [f"test {row.gate}"] if row.gate else []
    facts += [" > ".join(row.verdicts)] if row.verdicts else []
    facts += [row.ending] if row.ending not in ("submitted", "frozen") else []
    facts += (
        [] if row.passes_on_gold is None else ["passes on Gold" if row.passes_on_gold else "fails on Gold"]
    )
    facts += ["checked"] if state.spec.check_runs else []
    facts += [] if row.resolved is None else ["resolved" if row.resolved else "not resolved"]
    good = row.resolved if row.resolved is not None else row.ending in ("passed", "frozen")
    said = (
        plain(f"masked, {row.masked}", "yellow")
        if row.masked
        else plain(", ".join(facts), "green" if good else "")
    )
    return plain(f"{name}  {row.model_name_or_path}  ") + said


def _lines(event: ev.Event, state: State, full: bool) -> Iterator[Line]:
    who = event.seat if len(state.test_seats) > 1 else role_of(event.seat)
    match event.WhichOneof("kind"):
        case "episode_started":
            doing = "the task is" if state.spec.imported_from else "preparing the environment of"
            yield "harness", f"{doing} {state.spec.instance_id}", ""
            yield "", state.task.issue if full else "", "dim"
        case "environment_prepared" if not state.spec.imported_from:
            recipe = event.environment_prepared.recipe
            python = f"Python {recipe.python}; " if recipe.python else ""
            yield "harness", f"{python}tests run with: {recipe.test_command}", ""
        case "turn_taken" if full:
            reply = event.turn_taken.reply
            if said := "\n".join(filter(None, (reply.reasoning.strip(), reply.content.strip()))):
                yield who, said, "italic"
        case "turn_executed":
            yield from _turn(who, event.turn_executed, full)
        case "bundle_gated":
            yield from gate_lines(event, state, full)
        case "round_checked" if not event.round_checked.unchanged:
            yield from round_lines(event.round_checked, state, full)
        case "episode_ended":
            ended = event.episode_ended
            yield from () if ended.ending in MASKING else standing_lines(state)
            yield (
                "harness",
                f"ended: {ending_name(ended.ending)}",
                "yellow" if ended.ending in MASKING else "",
            )
            yield "", ended.detail if full else "", ""
        case "episode_judged":
            yield from judge_lines(event.episode_judged, state, full)


def _turn(who: str, turn: ev.TurnExecuted, full: bool) -> Iterator[Line]:
    if turn.stop:
        yield who, f"stopped: {ending_name(turn.stop)}", "yellow"
    for call, answer in zip(turn.calls, turn.results, strict=False):
        if call.HasField("bash"):
            first = call.bash.strip().partition("\n")[0][:BRIEF_CHARS]
            command = call.bash.strip() if full or first == call.bash.strip() else f"{first} ..."
            status = (
                f"  [{answer.limit} limit]"
                if answer.limit
                else f"  [exit {answer.exit_code}]"
                if answer.exit_code
                else ""
            )
            yield who, f"$ {command}{status}", ""
            yield "", answer.output if full else "", "dim"
        elif call.HasField("submit_test"):
            yield who, f"submits a test: {call.submit_test.command or call.submit_test.reason}", ""
        elif call.HasField("submit_patch"):
            submit = call.submit_patch
            did = f"submits its {'final ' if submit.final else ''}patch"
            yield who, "declares the test wrong" if submit.test_is_wrong else did, ""
            yield "", submit.reason and f"Its reason: {submit.reason}", "italic"
        elif call.HasField("foreign"):
            yield who, call.foreign, ""
            yield "", answer.output, "dim"
        else:
            yield who, f"no action: {call.malformed}", "yellow"
