"""One turn of an agent: an observation goes in, and the model's actions come out."""

import json
from typing import Any

from opentelemetry.trace import SpanKind

from execcritic import telemetry
from execcritic.agent.actions import read_calls, tool_schemas
from execcritic.agent.chat import request_message
from execcritic.agent.conversation import Conversation
from execcritic.agent.model import ContextOverflowError, Model, UnavailableError
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import Observed, TurnTaken
from execcritic.v1.turns_pb2 import Usage

CHARS_PER_TOKEN = 4


async def take_turn(conversation: Conversation, observed: Observed, model: Model) -> TurnTaken:
    role, policy, rules = conversation.role, conversation.briefing.policy, conversation.briefing.rules
    turn = TurnTaken(inputs=conversation.inputs(observed))
    messages = [request_message(message) for message in (*conversation.messages, *turn.inputs)]
    request: dict[str, Any] = {"model": policy.model, "messages": messages}
    if not policy.text_actions:
        request["tools"] = tool_schemas(role)
        turn.tools = "" if conversation.turns else json.dumps(request["tools"])
    if policy.HasField("temperature"):
        request["temperature"] = policy.temperature

    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": policy.model}
    with telemetry.span(f"chat {policy.model}", attributes, kind=SpanKind.CLIENT) as span:
        try:
            completion, seconds = await model.complete(request, min(rules.reply_tokens, observed.left.tokens))
        except (ContextOverflowError, UnavailableError) as error:
            overflow = isinstance(error, ContextOverflowError)
            turn.stop = pb.ENDING_CONTEXT_OVERFLOW if overflow else pb.ENDING_MODEL_UNAVAILABLE
            turn.detail = str(error)
            span.set_attribute("error.type", type(error).__name__)
            return turn
        turn.reply.CopyFrom(completion.reply(conversation.turns))
        if policy.text_actions:
            del turn.reply.tool_calls[:]
        counted = completion.usage
        if counted and counted.prompt_tokens:
            usage = Usage(
                prompt_tokens=counted.prompt_tokens, completion_tokens=counted.completion_tokens or 0
            )
        else:
            prompt, reply = len(json.dumps(messages)), turn.reply.ByteSize()
            usage = Usage(
                prompt_tokens=prompt // CHARS_PER_TOKEN,
                completion_tokens=reply // CHARS_PER_TOKEN,
                estimated=True,
            )
        usage.model_seconds = seconds
        span.set_attribute("gen_ai.usage.input_tokens", usage.prompt_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.completion_tokens)

    turn.usage.CopyFrom(usage)
    turn.cut_off = completion.choices[0].finish_reason == "length"
    turn.calls.extend(read_calls(role, turn.reply, policy.text_actions, turn.cut_off))
    turn.tokens.CopyFrom(completion.tokens(conversation.token_ids))
    turn.policy_version = policy.version or completion.policy_version
    return turn
