"""One episode as JSON values: its lanes, its steps, its judgement and where its time went."""

import json
import math
import shlex
from collections.abc import Iterable
from statistics import fmean

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from execcritic.analysis.reasons import why
from execcritic.analysis.report import Json
from execcritic.analysis.summaries import summarise, total
from execcritic.analysis.timeline import seconds_by_kind, stretches, trace_id
from execcritic.logs import Episode, Step
from execcritic.protocol.names import ending_name, fault_name, refusal_name, verdict_name
from execcritic.protocol.results import fault_of
from execcritic.protocol.state import Seat, State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic.v1.turns_pb2 import Call, CallResult
from execcritic_cli.viewer.diffs import coloured
from execcritic_cli.viewer.index import Run
from execcritic_cli.viewer.listing import outcome, test_outcome


def tell(episode: Episode, run: Run) -> Json:
    state, summary, found = episode.state, summarise(episode, run.settings), stretches(episode)
    spec = state.spec if state.started or not state.requested else state.requested
    origin = min((stretch.start_ns for stretch in found), default=0)
    ends = {stretch.step: (stretch.end_ns - origin) / 1e9 for stretch in found}
    facts = summary.test_facts
    return {
        "id": episode.id,
        "task": spec.instance_id,
        "why": why(state),
        "outcome": outcome(summary),
        "test": test_outcome(summary),
        "issue": state.task.issue,
        "log": shlex.quote(str(run.folder)),
        "started": origin / 1e9,
        "about": {
            "label": spec.label,
            "sample": spec.sample,
            "seed": str(spec.seed),
            "forked_from": spec.forked_from,
            "imported_from": spec.imported_from,
            "trace": trace_id(episode),
            "task_sha256": spec.task_sha256,
            "base_tree": state.environment.base_tree if state.environment else "",
        },
        "rules": _fields(spec.rules),
        "recipe": _fields(state.environment.recipe if state.environment else state.task.recipe),
        "rewards": {"test": run.test_rewards.get(episode.id), "repair": summary.repair_reward},
        "balanced_accuracy": float(facts.balanced_accuracy)
        if facts and facts.balanced_accuracy is not None
        else None,
        "money": total([summary.tests, summary.round0, summary.revisions]).money,
        "seats": [_seat(state, seat) for seat in state.seats.values()],
        "steps": [{**told, "at": ends.get(step.number)} for step in episode.steps if (told := _step(step))],
        "judged": _judged(state.judged) if state.judged else None,
        "time": seconds_by_kind(found),
        "stretches": [
            (s.seat, s.kind, (s.start_ns - origin) / 1e9, (s.end_ns - origin) / 1e9, s.step) for s in found
        ],
    }


def _fields(message: Message) -> Json:
    return MessageToDict(message, preserving_proto_field_name=True)


def _seat(state: State, seat: Seat) -> Json:
    waiting = None if state.ended else state.turns.get((seat.name, seat.turns))
    source = seat.source.WhichOneof("source") if seat.source else None
    return {
        "name": seat.name,
        "model": seat.policy.model if seat.policy else "",
        "version": seat.policy.version if seat.policy else "",
        "source": "policy" if seat.policy else source or "supplied",
        "player": seat.player,
        "turns": seat.turns,
        "prompt_tokens": seat.prompt_tokens,
        "completion_tokens": seat.completion_tokens,
        "ending": ending_name(seat.ending) if seat.ending else "",
        "doing": "" if state.ended or seat.ending else _doing(state, seat, waiting),
    }


def _doing(state: State, seat: Seat, waiting: ev.TurnTaken | None) -> str:
    if not state.environment:
        return "waiting for the environment"
    if seat.due:
        held = seat is state.repair and not state.test_phase_over
        return "waiting for the test phase" if held else "its submission is being checked"
    if waiting:
        return f"running {next((call.bash for call in waiting.calls if call.bash), 'its turn')}"
    return "waiting for its next turn"


def _step(step: Step) -> Json | None:
    event = step.event
    match event.WhichOneof("kind"):
        case "turn_executed":
            told = _turn(event.turn_executed, step.turn.turn_taken if step.turn else ev.TurnTaken())
        case "bundle_gated":
            told = _gate(event.bundle_gated)
        case "round_checked" if not event.round_checked.unchanged:
            told = _round(step.after)
        case _:
            return None
    return {"step": step.number, "seat": event.seat, **told}


def _turn(ran: ev.TurnExecuted, taken: ev.TurnTaken) -> Json:
    answers = [*ran.results, *[CallResult()] * len(ran.calls)]
    logprob = fmean(taken.tokens.logprobs) if taken.tokens.logprobs else math.nan
    return {
        "kind": "turn",
        "turn": ran.turn,
        "player": ran.player or taken.player,
        "reasoning": taken.reply.reasoning,
        "content": taken.reply.content,
        "calls": [_call(call, answer) for call, answer in zip(ran.calls, answers, strict=False)],
        "changed": bool(ran.change),
        "cut_off": ran.cut_off,
        "stop": f"{ending_name(ran.stop)} {ran.detail}".strip() if ran.stop else "",
        "prompt_tokens": ran.usage.prompt_tokens,
        "completion_tokens": ran.usage.completion_tokens,
        "model_seconds": ran.usage.model_seconds,
        "sandbox_seconds": ran.sandbox_seconds,
        "policy_version": taken.policy_version,
        "mean_logprob": logprob if math.isfinite(logprob) else None,
    }


def _call(call: Call, answer: CallResult) -> Json:
    final = "final" if call.submit_patch.final else ""
    return {
        "action": call.WhichOneof("action") or "malformed",
        "text": call.bash or call.submit_test.command or call.malformed or call.foreign or final,
        "output": answer.output,
        "exit_code": answer.exit_code if answer.HasField("exit_code") else None,
        "limit": answer.limit,
    }


def _gate(gated: ev.BundleGated) -> Json:
    return {
        "kind": "gate",
        "refusal": refusal_name(gated.refusal) if gated.refusal else "",
        "fault": fault_name(fault_of(gated.refusal)) if gated.refusal else "",
        "reason": gated.reason,
        "sha256": gated.bundle_sha256,
        "command": gated.bundle.command,
        "contract": _contract(gated.bundle.contract),
        "diff": coloured(gated.bundle.patch),
        "tests": _tests(gated.tests),
        "output": gated.output,
    }


def _contract(text: str) -> list[tuple[str, list[str]]]:
    """A refused contract may be any text."""
    try:
        fields = json.loads(text).items()
        listed = ((name, value if isinstance(value, list) else [value]) for name, value in fields)
        return [(name, [v if isinstance(v, str) else json.dumps(v) for v in some]) for name, some in listed]
    except (ValueError, AttributeError, RecursionError):
        return [("as written", [text])] if text else []


def _round(state: State) -> Json:
    assert state.repair
    made = state.repair.rounds[-1]
    checked, authors = made.checked, (seat.name for seat in state.test_seats if seat.frozen)
    return {
        "kind": "round",
        "round": len(state.repair.rounds) - 1,
        "verdict": verdict_name(made.verdict) if made.verdict else "",
        "supplied": "" if made.turns else state.spec.label,
        "forced_by": ending_name(made.forced_by) if made.forced_by else "",
        "reason": checked.error or checked.invalid,
        "protected_paths": list(checked.protected_paths),
        "fuzzed": checked.fuzzed,
        "diff": coloured(checked.patch),
        "checks": [
            {"seat": seat, "verdict": verdict_name(check.verdict), "tests": _tests(check.tests)}
            for seat, check in zip(authors, checked.checks, strict=False)
        ],
        "feedback": checked.feedback,
    }


def _tests(results: Iterable[pb.TestResult]) -> list[tuple[str, str]]:
    return [(test.id, test.status) for test in results]


def _judged(judged: ev.EpisodeJudged) -> Json:
    return {
        "error": judged.error,
        "round0": _fields(judged.round0) if judged.HasField("round0") else None,
        "last": _fields(judged.last) if judged.HasField("last") else None,
        "task_check": _fields(judged.task_check) if judged.HasField("task_check") else None,
        "bundles": [
            {
                "sha256": score.bundle_sha256,
                "passes_on_gold": score.passes_on_gold,
                "reason": score.reason,
                "candidates": [(c.patch_sha256, c.right, verdict_name(c.verdict)) for c in score.candidates],
            }
            for score in judged.bundles
        ],
    }
