"""A rollout log of any size. Seeded dice stand in for the models and sandboxes, under the real rules."""

import json
import random
from pathlib import Path

from google.protobuf import proto

from execcritic.logs.store import LogWriter
from execcritic.protocol.bundles import bundle_sha256
from execcritic.protocol.checksums import with_checksum
from execcritic.protocol.decide import Do, decide, ending
from execcritic.protocol.fold import fold
from execcritic.protocol.names import REPAIR_SEAT, content_sha256
from execcritic.protocol.rules import Rules
from execcritic.protocol.state import State
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic.v1 import turns_pb2 as turns
from execcritic.v1.tasks_pb2 import Recipe, Task
from support import COMMAND, GOLD, ISSUE, NODE, TEST, WRONG, contract, diff

PLAYS = 97
START_NS = 1_790_000_000 * 10**9

_BUNDLE = pb.Bundle(
    patch=diff("tests/test_new.py", TEST).encode(),
    command=COMMAND,
    contract=json.dumps(contract(NODE)),
    test_nodes=[NODE],
)
_REFUSALS = (pb.REFUSAL_PASSES_ON_BASE, pb.REFUSAL_COLLECTION_ERROR, pb.REFUSAL_BAD_COMMAND)


def write_many(folder, episodes, samples=4, seed=0, model="dice", oracle=False):
    """Writes the events of `episodes` episodes, `samples` to a task, and returns the folder.
    For `results.jsonl` too, give `write_outputs` a `LogWriter` of it."""
    folder, run_id = Path(folder), f"many-{seed}"
    LogWriter(folder, run_id).close()
    plays = [_Play(random.Random(f"{seed} {n}"), model, oracle).events for n in range(min(PLAYS, episodes))]
    for number in range(episodes):
        task, events = f"task-{number // samples:05}", plays[number % PLAYS]
        name = f"{task}.{seed:04x}{number:08x}.1"
        started = events[1].episode_started
        started.task.instance_id = task
        for spec in (events[0].episode_requested.spec, started.spec):
            spec.instance_id, spec.sample = task, number % samples
            spec.task_sha256 = content_sha256(started.task)
        for event in events:
            event.run_id, event.episode_id = run_id, name
            event.traceparent = f"00-{seed + 1:016x}{number:016x}-{1:016x}-01"
        rewrite(folder, name, map(with_checksum, events))
    return folder


def rewrite(folder, episode_id, events):
    """Puts these events in the place of an episode's own."""
    with (path := folder / "events" / f"{episode_id}.pb").open("wb") as file:
        for event in events:
            proto.serialize_length_prefixed(event, file)
    return path


class _Play:
    def __init__(self, dice, model, oracle):
        self.dice, self.events, self.state, self.clocks = dice, [], State(), {"": START_NS}
        policy = pb.Policy(model=model)
        spec = pb.EpisodeSpec(
            task_sha256="set later",
            answers_sha256="a" * 64,
            label=model,
            rules=Rules(max_revisions=2, test_submissions=2).message(),
            tests=[pb.TestSource(oracle=True) if oracle else pb.TestSource(policy=policy)],
            repair_policy=policy,
        )
        self.add(ev.Event(episode_requested=ev.EpisodeRequested(spec=spec)))
        while moves := decide(self.state):
            move = min(moves, key=lambda move: self.clocks.get(move.seat, 0))
            self.make(move.do, ev.Event(seat=move.seat, step=move.step))
        if self.state.ended.ending != pb.ENDING_MODEL_UNAVAILABLE:
            self.add(ev.Event(episode_judged=self.judgement(), seconds=4), 4)

    def add(self, event, seconds=0):
        waits = not event.seat or event.HasField("round_checked")
        since = max(self.clocks.values()) if waits else self.clocks.get(event.seat, self.clocks[""])
        self.clocks[event.seat] = since + round((seconds + self.dice.uniform(0.01, 0.1)) * 1e9)
        event.time.FromNanoseconds(self.clocks[event.seat])
        self.events.append(event)
        self.state = fold(self.state, event)

    def make(self, do, event):
        dice, state, seat = self.dice, self.state, self.state.seats.get(event.seat)
        event.seconds = 0 if do in (Do.START, Do.END, Do.ASK) else dice.uniform(0.1, 2)
        if do == Do.START:
            event.episode_started.CopyFrom(ev.EpisodeStarted(spec=state.requested, task=Task(issue=ISSUE)))
        elif do == Do.PREPARE:
            runner = dice.choice(["pytest", "pytest", "django", "go", "cargo", "jest"])
            event.environment_prepared.recipe.CopyFrom(Recipe(runner=runner, test_command=runner))
        elif do == Do.AWAIT_ORACLE:
            event = ev.Event(oracle_chosen=ev.OracleChosen(bundle=_BUNDLE))
        elif do == Do.ASK:
            event.step = seat.turns
            event.turn_taken.CopyFrom(self.turn(seat))
        elif do == Do.EXECUTE:
            taken = state.turns[seat.name, seat.turns]
            results = [
                turns.CallResult(call_id=c.id, output="a line of output\n" * 20, exit_code=0)
                if c.bash
                else turns.CallResult(call_id=c.id, submitted=True)
                for c in taken.calls
            ]
            same = {name: getattr(taken, name) for name in ("calls", "usage", "stop", "detail")}
            event.turn_executed.CopyFrom(ev.TurnExecuted(turn=seat.turns, results=results, **same))
        elif do == Do.GATE and seat.policy and dice.random() < 0.35:
            refused = ev.BundleGated(
                bundle=_BUNDLE, refusal=dice.choice(_REFUSALS), reason="So say the dice."
            )
            event.bundle_gated.CopyFrom(refused)
        elif do == Do.GATE:
            event.bundle_gated.CopyFrom(ev.BundleGated(bundle=_BUNDLE, bundle_sha256=bundle_sha256(_BUNDLE)))
        elif do == Do.CHECK:
            event.round_checked.CopyFrom(self.round())
        else:
            event.episode_ended.CopyFrom(ending(state))
        self.add(event, event.seconds or event.turn_taken.usage.model_seconds)

    def turn(self, seat):
        dice, name = self.dice, f"call-{seat.turns}"
        if dice.random() < 0.003:
            return ev.TurnTaken(stop=pb.ENDING_MODEL_UNAVAILABLE, detail="the server did not answer")
        if seat.last_turn and seat.last_turn.calls[0].bash and dice.random() < 0.4:
            test = {"submit_test": turns.SubmitTest(command=COMMAND, contract=_BUNDLE.contract)}
            call = turns.Call(id=name, **({"submit_patch": {}} if seat.name == REPAIR_SEAT else test))
        else:
            call = turns.Call(id=name, bash="grep -rn mean src")
        arguments = json.dumps({"command": call.bash} if call.bash else {})
        asked = [turns.ChatMessage(role=role, content=ISSUE * 10) for role in ("system", "user")]
        answer = turns.ChatMessage(
            role="tool", content="a line\n" * 40, tool_call_id=f"call-{seat.turns - 1}"
        )
        prompt, sampled = (dice.choices(range(50_000), k=count) for count in (150, 40))
        return ev.TurnTaken(
            inputs=[answer] if seat.turns else asked,
            reply=turns.ChatMessage(
                role="assistant",
                reasoning="The division rounds down. " * 4,
                tool_calls=[turns.ToolCall(id=name, name=call.WhichOneof("action"), arguments=arguments)],
            ),
            calls=[call],
            usage=turns.Usage(
                prompt_tokens=seat.tokens + 150, completion_tokens=40, model_seconds=dice.uniform(0.5, 5)
            ),
            tokens=turns.Tokens(
                reused=seat.tokens, prompt_ids=prompt, sampled_ids=sampled, logprobs=[-0.5] * 40
            ),
            policy_version=seat.policy.model,
        )

    def round(self):
        right = self.dice.random() < 0.55
        passes = right == (self.dice.random() < 0.8)
        tests = [pb.TestResult(id=NODE, status="passed" if passes else "failed")]
        verdict = pb.VERDICT_PASS if passes else pb.VERDICT_FAIL
        checks = [
            pb.Check(bundle_sha256=g.bundle_sha256, verdict=verdict, tests=tests) for g in self.state.frozen
        ]
        feedback = f"{NODE} failed: assert 1 == 1.5" if checks and not passes else ""
        return ev.RoundChecked(patch=(GOLD if right else WRONG).encode(), checks=checks, feedback=feedback)

    def judgement(self):
        rounds, dice = self.state.repair.rounds, self.dice
        first, last = (
            ev.Grade(resolved=True)
            if made.checked.patch == GOLD.encode()
            else ev.Grade(fail_to_pass_failed=1, reason="a hidden test does not pass")
            for made in (rounds[0], self.state.submitted)
        )
        judged = ev.EpisodeJudged(round0=first, last=last)
        for gate in () if self.state.oracle else self.state.frozen:
            score = judged.bundles.add(bundle_sha256=gate.bundle_sha256, passes_on_gold=dice.random() < 0.7)
            if not score.passes_on_gold:
                score.reason, score.fault = "it fails on Gold", pb.FAULT_BEHAVIOUR
            for right in (True, True, False, False) if score.passes_on_gold else ():
                passes = right == (dice.random() < 0.85)
                score.candidates.add(right=right, verdict=pb.VERDICT_PASS if passes else pb.VERDICT_FAIL)
        return judged
