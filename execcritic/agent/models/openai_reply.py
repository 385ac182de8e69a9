"""Reads a chat completion, in the forms that OpenAI-compatible servers really give it."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from execcritic.agent.models.interface import ModelReply
from execcritic.text import encodable
from execcritic.v1.turns_pb2 import ChatMessage, ToolCall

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


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: Text = ""
    usage: _Usage | None = None
    prompt_token_ids: list[Count] | None = None
    metadata: dict[str, Any] | None = None


def read_reply(body: str, seconds: float) -> ModelReply:
    """Reads a response's body. Raises ValueError if it is not a chat completion."""
    try:
        completion = _Completion.model_validate_json(body)
    except ValueError:
        # Half of a surrogate pair is the model's doing, and only the slower parser takes it.
        mended = encodable(json.dumps(json.loads(body), ensure_ascii=False))
        completion = _Completion.model_validate_json(mended)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    listed = (choice.logprobs.content or []) if choice.logprobs else []
    # SGLang reports the version of its weights. Elsewhere the model's name is all that there is.
    weights = (completion.metadata or {}).get("weight_version")
    return ModelReply(
        _message(choice.message),
        cut_off=choice.finish_reason == "length",
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        seconds=seconds,
        version=f"{completion.model}@{weights}" if weights else completion.model,
        prompt_ids=completion.prompt_token_ids or (),
        sampled_ids=choice.token_ids or (),
        logprobs=[entry.logprob for entry in listed if entry.logprob is not None],
    )


def _message(given: _Message) -> ChatMessage:
    reasoning = {name: _as_text(value) for name, value in given.extras(*_REASONING).items()}
    # vLLM gives and takes `reasoning`. Other servers use the older name, and need it back under that.
    echoed = _ECHOED if "reasoning" in reasoning else (*_ECHOED, "reasoning_content")
    return ChatMessage(
        content=given.content,
        reasoning=next(iter(reasoning.values()), ""),
        tool_calls=map(_call, given.tool_calls or ()),
        extras=_dump(given.extras(*echoed)),
    )


def _call(given: _ToolCall) -> ToolCall:
    function, extras = given.function, _dump(given.extras(*_ECHOED))
    return ToolCall(id=given.id, name=function.name, arguments=function.arguments, extras=extras)


def _dump(extras: dict[str, Any]) -> str:
    return json.dumps(extras) if extras else ""
