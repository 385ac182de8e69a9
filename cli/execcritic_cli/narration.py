"""Events in words, for live progress and for `show`."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from execcritic.protocol.names import MASKING, ending_name, fault_name, refusal_name, role_of, verdict_name
from execcritic.protocol.results import fault_of, result
from execcritic.protocol.rewards import RewardSettings
from execcritic.protocol.state import State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic_cli.terminal import plain

BRIEF_CHARS = 90
BRIEF_LINES = 12

_WHO_STYLE = {"test": "cyan", "repair": "magenta", "harness": "bold", "judge": "bold"}
_DIFF_STYLE = {r"\+": "green", "-": "red", "@@": "cyan"}

Line = tuple[str, str, str]
"""Who, what, and its style. A line with no one is a quotation under the line before."""


def narrate(event: ev.Event, state: State, full: bool) -> Iterator[Text]:
    """`state` has folded the event. With `full`, nothing is shortened."""
    for who, text, style in _lines(event, state, full):
        if who:
            yield plain(f"{who:<8}", _WHO_STYLE[who]) + plain(text.replace("\n", "\n" + " " * 8), style)
        elif text.strip():
            lines = text.strip("\n").split("\n")
            shown = lines if full or len(lines) <= BRIEF_LINES else [*lines[:BRIEF_LINES], "..."]
            quoted = plain(textwrap.indent("\n".join(shown), " " * 10), "" if style == "diff" else style)
            for sign, colour in _DIFF_STYLE.items() if style == "diff" else ():
                quoted.highlight_regex(f"(?m)^ {{10}}{sign}.*", colour)
            yield quoted


def outcome(name: str, state: State) -> Text:
    """One line for a finished episode."""
    row = result(name, state, RewardSettings())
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
                yield role_of(event.seat), said, "italic"
        case "turn_executed":
            yield from _turn(role_of(event.seat), event.turn_executed, full)
        case "bundle_gated":
            yield from _gate(event.bundle_gated, full)
        case "round_checked" if not event.round_checked.unchanged:
            yield from _round(event.round_checked, state, full)
        case "episode_ended":
            ended = event.episode_ended
            yield (
                "harness",
                f"ended: {ending_name(ended.ending)}",
                "yellow" if ended.ending in MASKING else "",
            )
            yield "", ended.detail if full else "", ""
        case "episode_judged":
            yield from _judgement(event.episode_judged, full)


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
            yield who, f"submits a test: {call.submit_test.command}", ""
        elif call.HasField("submit_patch"):
            yield who, f"submits its {'final ' if call.submit_patch.final else ''}patch", ""
        elif call.HasField("foreign"):
            yield who, call.foreign, ""
            yield "", answer.output, "dim"
        else:
            yield who, f"no action: {call.malformed}", "yellow"


def _gate(gated: ev.BundleGated, full: bool) -> Iterator[Line]:
    if gated.refusal:
        kind = f"{refusal_name(gated.refusal)}, {fault_name(fault_of(gated.refusal))}"
        yield "harness", f"REFUSED ({kind}): {gated.reason}", "red"
    else:
        yield (
            "harness",
            f"FROZEN as {gated.bundle_sha256[:12]}: it fails cleanly on the unfixed code, twice",
            "green",
        )
    if full:
        yield "", gated.bundle.patch.decode(errors="replace"), "diff"
        yield "", gated.bundle.contract, "dim"
        yield "", gated.output, "dim"


def _round(checked: ev.RoundChecked, state: State, full: bool) -> Iterator[Line]:
    for number, made in enumerate(state.repair.rounds if state.repair else ()):
        if made.checked is checked:
            said = verdict_name(made.verdict) if made.verdict else "stands, with no test to run"
            style = {pb.VERDICT_PASS: "green", pb.VERDICT_UNSPECIFIED: ""}.get(made.verdict, "red")
            yield "harness", f"round {number}: {said}", style
            yield "", checked.patch.decode(errors="replace") if full else "", "diff"
            yield "", checked.feedback, "dim"


def _judgement(judged: ev.EpisodeJudged, full: bool) -> Iterator[Line]:
    if judged.error:
        yield "judge", f"could not judge: {judged.error}", "yellow"
    for score in judged.bundles:
        yield "judge", "the test passes on Gold" if score.passes_on_gold else f"G = 0: {score.reason}", ""
        if full and score.candidates:
            yield "judge", _candidates(score), ""
    if judged.HasField("last"):
        last = judged.last
        if judged.round0.resolved != last.resolved:
            yield "judge", f"Round 0 was {'' if judged.round0.resolved else 'not '}resolved", ""
        counts = (
            f"{last.fail_to_pass_failed} FAIL_TO_PASS and {last.pass_to_pass_failed} PASS_TO_PASS not passing"
        )
        counted = f" ({counts})" if last.fail_to_pass_failed or last.pass_to_pass_failed else ""
        yield "judge", "resolved" if last.resolved else f"not resolved: {last.reason}{counted}", ""


def _candidates(score: ev.BundleScore) -> str:
    seen = Counter((candidate.right, candidate.verdict) for candidate in score.candidates)
    right, wrong = (seen[side, pb.VERDICT_PASS] + seen[side, pb.VERDICT_FAIL] for side in (True, False))
    return (
        f"it passes {seen[True, pb.VERDICT_PASS]} of {right} right candidates, "
        f"and fails {seen[False, pb.VERDICT_FAIL]} of {wrong} wrong ones"
    )
