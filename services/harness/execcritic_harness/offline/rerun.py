"""Makes a recorded episode's moves again, with no model and no broker."""

import difflib
import re
from collections.abc import Iterator

from execcritic.logs import Episode
from execcritic.protocol.decide import Do, Move
from execcritic.protocol.names import refusal_name, verdict_name
from execcritic.text import clip
from execcritic.v1.events_pb2 import Event
from execcritic_harness.execution.executor import Executor
from execcritic_harness.referee.step_executor import StepExecutor

DIFFERENCE_CHARS = 4000

_MOVES = {
    "environment_prepared": Do.PREPARE,
    "turn_executed": Do.EXECUTE,
    "bundle_gated": Do.GATE,
    "round_checked": Do.CHECK,
}
# Durations, times of day and addresses differ from one run to the next.
_FLEETING = re.compile(r"\d+(\.\d+)? ?(m?s|seconds)\b|\d\d:\d\d(:\d\d(\.\d+)?)?|0x[0-9a-f]{6,}")


async def first_difference(executor: Executor, episode: Episode, outputs: bool) -> str:
    """Describes the first step that now differs, if any. `outputs` compares what commands print."""
    steps = StepExecutor(executor)
    try:
        for step in episode.steps:
            if do := _MOVES.get(step.event.WhichOneof("kind") or ""):
                if step.event.turn_executed.rebuilt:
                    await (await steps.workspace(step.before, step.event.seat)).close()
                await steps.fill(again := Event(), Move(do, step.event.seat, step.event.step), step.before)
                recorded, found = (dict(_facts(event, outputs)) for event in (step.event, again))
                if name := next(
                    (name for name in recorded | found if recorded.get(name) != found.get(name)), None
                ):
                    sides = (side.get(name, "").split("\n") for side in (recorded, found))
                    lines = difflib.unified_diff(next(sides), next(sides), "recorded", "now", lineterm="")
                    return clip("\n".join([f"step {step.number}: {name} differs", *lines]), DIFFERENCE_CHARS)
    finally:
        await steps.close()
    return ""


def _facts(event: Event, outputs: bool) -> Iterator[tuple[str, str]]:
    turn, gated, checked = event.turn_executed, event.bundle_gated, event.round_checked
    yield "the git tree of Base", event.environment_prepared.base_tree
    for number, (call, result) in enumerate(zip(turn.calls, turn.results, strict=False), start=1):
        command = f"call {number}, `{call.bash[:80]}`,"
        yield f"the exit of {command}", result.limit or str(result.exit_code)
        yield f"the output of {command}", _FLEETING.sub("...", result.output) if outputs else ""
    yield "the change to the workspace", turn.change.decode(errors="backslashreplace")
    yield "the gate's word", refusal_name(gated.refusal) if gated.refusal else gated.bundle_sha256
    yield "the patch", checked.patch.decode(errors="backslashreplace")
    yield (
        "the verdict",
        "INVALID" if checked.invalid else " ".join(verdict_name(c.verdict) for c in checked.checks),
    )
    yield "whether a round was added", str(not checked.unchanged)
    yield "the guard's result", str(checked.guard)
    yield "the contenders' standing", "\n".join(map(str, checked.standings))
    tests = [*gated.tests, *(test for check in checked.checks for test in check.tests)]
    yield "a test's result", "\n".join(f"{test.id} {test.status}" for test in tests)
