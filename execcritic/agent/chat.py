"""The chat-completions wire format, as OpenAI-compatible servers really speak it."""

import json
import operator
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import from_json

from execcritic.v1.turns_pb2 import ChatMessage, Tokens, ToolCall

# Signed reasoning, which OpenRouter, LiteLLM and Gemini need back with the tool's result.
_ECHOED = ("reasoning_details", "thinking_blocks", "extra_content")
_REASONING = ("reasoning", "reasoning_content")


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return "".join(str(part.get("text") or "") for part in value if isinstance(part, dict))
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


Text = Annotated[str, BeforeValidator(_as_text)]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")

    def extras(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := (self.model_extra or {}).get(name))}


class _Function(BaseModel):
    name: Text = ""
    arguments: Text = ""


class _ToolCall(_Open):
    id: Text = ""
    function: _Function = _Function()


class _Message(_Open):
    content: Text = ""
    tool_calls: list[_ToolCall] | None = None


class _Logprob(BaseModel):
    logprob: float | None = None


class _Logprobs(BaseModel):
    content: list[_Logprob] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    token_ids: list[Count] | None = None


class _Usage(BaseModel):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: Text = ""
    usage: _Usage | None = None
    prompt_token_ids: list[Count] | None = None
    metadata: dict[str, Any] | None = None

    @property
    def policy_version(self) -> str:
        """SGLang reports the version of its weights. Elsewhere the model's name is all that there is."""
        version = (self.metadata or {}).get("weight_version")
        return f"{self.model}@{version}" if version else self.model

    def reply(self, turn: int) -> ChatMessage:
        message = self.choices[0].message
        reasoning = {name: _as_text(value) for name, value in message.extras(*_REASONING).items()}
        # vLLM gives and takes `reasoning`. Other servers use the older name, and need it back under that.
        echoed = _ECHOED if "reasoning" in reasoning else (*_ECHOED, "reasoning_content")
        reply = ChatMessage(role="assistant", content=message.content, extras=_dump(message.extras(*echoed)))
        reply.reasoning = next(iter(reasoning.values()), "")
        seen = {""}
        for index, call in enumerate(message.tool_calls or ()):
            call_id = f"c{turn:04d}{index:04d}" if call.id in seen else call.id
            seen.add(call_id)
            function, extras = call.function, _dump(call.extras(*_ECHOED))
            reply.tool_calls.append(
                ToolCall(id=call_id, name=function.name, arguments=function.arguments, extras=extras)
            )
        return reply

    def tokens(self, previous: Sequence[int]) -> Tokens:
        """Ids are only ever the server's own. Tokenising the text again would not give what was sampled."""
        choice = self.choices[0]
        prompt, sampled = self.prompt_token_ids or [], choice.token_ids or []
        listed = (choice.logprobs.content or []) if choice.logprobs else []
        logprobs = [entry.logprob for entry in listed if entry.logprob is not None]
        counted = self.usage.completion_tokens if self.usage else None
        if not prompt or not sampled:
            untrainable = "the server gave no token ids"
        elif counted is not None and counted != len(sampled):
            untrainable = f"the server counted {counted} tokens but gave {len(sampled)} ids"
        elif len(logprobs) != len(sampled):
            untrainable = f"the server gave {len(logprobs)} logprobs for {len(sampled)} ids"
        else:
            untrainable = ""
        reused = sum(takewhile(bool, map(operator.eq, previous, prompt)))
        return Tokens(
            reused=reused,
            prompt_ids=prompt[reused:],
            sampled_ids=sampled,
            logprobs=logprobs,
            untrainable=untrainable,
        )


def _dump(extras: dict[str, Any]) -> str:
    return json.dumps(extras) if extras else ""


def request_message(message: ChatMessage) -> dict[str, Any]:
    """A message as servers accept it. A malformed reply must not get the next request refused, because
    that would pass the model's fault off as the server's."""
    sent: dict[str, Any] = {
        "role": message.role,
        "content": message.content,
        **json.loads(message.extras or "{}"),
    }
    if message.reasoning and "reasoning_content" not in sent:
        sent["reasoning"] = message.reasoning
    if message.tool_call_id:
        sent["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        sent["tool_calls"] = [_request_call(call) for call in message.tool_calls]
    elif not message.content.strip():
        sent["content"] = "(empty)"
    return sent


def _request_call(call: ToolCall) -> dict[str, Any]:
    try:
        readable = isinstance(from_json(call.arguments, allow_inf_nan=False), dict)
    except ValueError:
        readable = False
    name = call.name if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name) else "unknown"
    function = {"name": name, "arguments": call.arguments if readable else "{}"}
    return {"id": call.id, "type": "function", "function": function, **json.loads(call.extras or "{}")}
