"""Another agent's conversation, as the events of an episode that no harness played."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from execcritic.protocol.checksums import with_checksum
from execcritic.protocol.fold import due_ending, fold_all
from execcritic.protocol.names import REPAIR_SEAT, Role, content_sha256, readable, test_seat
from execcritic.protocol.rules import Rules
from execcritic.text import encodable
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import events_pb2 as ev
from execcritic.v1 import turns_pb2 as turns
from execcritic.v1.tasks_pb2 import Task

Json = dict[str, Any]

_NO_LIMIT = 2**31
_ROLES = {"system", "developer", "user", "assistant", "tool"}
_ISSUE = re.compile(r"<(pr_description|issue)>(.*?)</\1>", re.DOTALL)


@dataclass(frozen=True)
class Trajectory:
    format: str
    instance_id: str
    model: str
    role: Role
    messages: list[Json]
    """In OpenAI's form, with `reasoning`, `usage`, `command`, `exit_code` and `copied` where known."""
    tools: list[Json] = field(default_factory=list)
    patch: str = ""
    failure: str = ""
    """Why it is nothing to learn from, by its own account."""
    resolved: bool | None = None

    @property
    def episode_id(self) -> str:
        """The same trajectory gets the same id, so importing it twice adds nothing."""
        said = json.dumps(
            [self.instance_id, self.model, self.role, self.messages, self.patch], sort_keys=True
        )
        return f"{readable(self.instance_id)}.{hashlib.sha256(said.encode()).hexdigest()[:12]}.1"

    @property
    def patch_bytes(self) -> bytes:
        return self.patch.encode(errors="surrogateescape")


def text_of(content: object) -> str:
    if isinstance(content, list):
        return "".join(text_of(part.get("text") or f"[{part.get('type')}]") for part in content)
    if not isinstance(content, str | None):
        raise ValueError(f"{str(content)[:80]} stands where a text or a list of parts belongs")
    return encodable(content or "")


def events_of(one: Trajectory, run_id: str, sample: int) -> list[ev.Event]:
    if strange := {message["role"] for message in one.messages} - _ROLES:
        raise ValueError(f"a message has the role {strange.pop()!r}, not one of {', '.join(sorted(_ROLES))}")
    replies = [place for place, message in enumerate(one.messages) if message["role"] == "assistant"]
    if not replies:
        raise ValueError("it holds no reply of a model")
    asked = next((text_of(m.get("content")) for m in one.messages if m["role"] == "user"), "")
    task = Task(
        instance_id=one.instance_id, issue=found[2].strip() if (found := _ISSUE.search(asked)) else asked
    )
    limits = dict.fromkeys(("round0_turns", "max_tokens", "max_bad_replies"), _NO_LIMIT)
    spec = pb.EpisodeSpec(
        instance_id=one.instance_id,
        task_sha256=content_sha256(task),
        label=one.model,
        sample=sample,
        rules=Rules(test_turns=len(replies), **limits).message(),
        imported_from=one.format,
    )
    policy, seat = pb.Policy(model=one.model), REPAIR_SEAT if one.role == "repair" else test_seat(0)
    (spec.repair_policy if one.role == "repair" else spec.tests.add().policy).CopyFrom(policy)
    events = [
        ev.Event(episode_requested=ev.EpisodeRequested(spec=spec)),
        ev.Event(episode_started=ev.EpisodeStarted(spec=spec, task=task)),
        ev.Event(step=1, environment_prepared=ev.EnvironmentPrepared()),
        *_turns(one, seat, replies),
    ]
    if one.role == "repair":
        checked = ev.RoundChecked(patch=one.patch_bytes)
        events.append(ev.Event(seat=seat, step=len(replies), round_checked=checked))
    events.append(ev.Event(step=2, episode_ended=due_ending(fold_all(events))))
    episode_id = one.episode_id
    for event in events:
        event.run_id, event.episode_id = run_id, episode_id
    return list(map(with_checksum, events))


def judgement(episode_id: str, run_id: str, resolved: bool) -> ev.Event:
    grade = ev.Grade(resolved=resolved, reason="" if resolved else "so its label says")
    judged = ev.EpisodeJudged(round0=grade, last=grade)
    return with_checksum(ev.Event(run_id=run_id, episode_id=episode_id, episode_judged=judged))


def _turns(one: Trajectory, seat: str, replies: list[int]) -> Iterator[ev.Event]:
    bounds = zip([-1, *replies], replies, [*replies[1:], len(one.messages)], strict=False)
    for number, (previous, place, following) in enumerate(bounds):
        reply, counted = _message(one.messages[place]), one.messages[place].get("usage") or {}
        usage = turns.Usage(
            prompt_tokens=int(counted.get("prompt_tokens") or 0),
            completion_tokens=int(counted.get("completion_tokens") or 0),
        )
        command = one.messages[place].get("command")
        calls = [*map(_call, reply.tool_calls)] or [
            turns.Call(bash=encodable(command)) if command else turns.Call(foreign="(a reply with no call)")
        ]
        results = [_result(call, one.messages[place + 1 : following]) for call in calls]
        if one.role == "repair" and number == len(replies) - 1:
            calls.append(turns.Call(submit_patch=turns.SubmitPatch()))
            results.append(turns.CallResult(submitted=True))
        taken = ev.TurnTaken(
            inputs=map(_message, one.messages[previous + 1 : place]),
            reply=reply,
            calls=calls,
            usage=usage,
            tokens=turns.Tokens(untrainable="it was imported, with no token ids"),
            tools="" if number else json.dumps(one.tools),
        )
        yield ev.Event(seat=seat, step=number, turn_taken=taken)
        executed = ev.TurnExecuted(turn=number, calls=calls, results=results, usage=usage)
        executed.detail = one.failure if number == len(replies) - 1 else ""
        yield ev.Event(seat=seat, step=number, turn_executed=executed)


def _message(message: Json) -> turns.ChatMessage:
    calls = [
        turns.ToolCall(id=call["id"], name=call["function"]["name"], arguments=_arguments(call["function"]))
        for call in message.get("tool_calls") or ()
    ]
    return turns.ChatMessage(
        role=message["role"],
        content=text_of(message.get("content")),
        reasoning=text_of(message.get("reasoning")),
        tool_calls=calls,
        tool_call_id=message.get("tool_call_id") or "",
        extras=json.dumps({"step_loss_mask": 0}) if message.get("copied") else "",
    )


def _arguments(function: Json) -> str:
    given = function["arguments"]
    return text_of(json.dumps(given) if isinstance(given, dict) else given)


def _call(call: turns.ToolCall) -> turns.Call:
    try:
        if call.name in ("bash", "execute_bash"):
            return turns.Call(id=call.id, bash=text_of(json.loads(call.arguments)["command"]))
    except (ValueError, LookupError, TypeError):
        pass
    return turns.Call(id=call.id, foreign=f"{call.name} {call.arguments}")


def _result(call: turns.Call, answers: list[Json]) -> turns.CallResult:
    own = [answer for answer in answers if (answer.get("tool_call_id") or "") == call.id]
    output = "\n".join(text_of(answer.get("content")) for answer in own)
    return turns.CallResult(
        call_id=call.id, output=output, exit_code=own[0].get("exit_code") if own else None
    )
