"""One turn of an agent: an observation goes in, and the model's actions come out."""

import json
from typing import Any

from opentelemetry.trace import SpanKind

from execcritic.agent.actions import read_calls, tool_schemas
from execcritic.agent.conversation import Conversation
from execcritic.agent.model import ContextOverflowError, Model, UnavailableError
from execcritic.agent.spans import chat_attributes, chat_outcome
from execcritic.protocol.budgets import affordable_reply
from execcritic.service import tracing
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import Observed, TurnTaken
from execcritic.v1.turns_pb2 import ChatMessage, Usage

CHARS_PER_TOKEN = 4
# Room for what a chat template adds: its own instructions at the start, and marks around later messages.
TEMPLATE_TOKENS = 1000
MARK_TOKENS = 32

_SPENT = "the episode's share of the run's budget does not cover another reply. Raise the budget."


async def take_turn(conversation: Conversation, observed: Observed, model: Model) -> TurnTaken:
    role, policy, rules = conversation.role, conversation.briefing.policy, conversation.briefing.rules
    turn = TurnTaken(inputs=conversation.inputs(observed))
    messages = conversation.request_messages(turn.inputs)
    request: dict[str, Any] = {"model": policy.model, "messages": messages}
    if not policy.text_actions:
        request["tools"] = tool_schemas(role)
        turn.tools = "" if conversation.turns else json.dumps(request["tools"])
    if policy.HasField("temperature"):
        request["temperature"] = policy.temperature

    limit = wanted = min(rules.reply_tokens, observed.left.tokens)
    if metered := observed.left.HasField("purse"):
        counted = 0 if observed.past else conversation.counted_tokens
        limit = affordable_reply(observed.left.purse, _prompt_bound(request, turn, counted), wanted)
        if not limit:
            turn.stop, turn.detail = pb.ENDING_BUDGET_SPENT, _SPENT
            return turn

    with tracing.span(f"chat {policy.model}", chat_attributes(policy), kind=SpanKind.CLIENT) as span:
        try:
            completion, seconds = await model.complete(request, limit, metered)
        except (ContextOverflowError, UnavailableError) as error:
            overflow = isinstance(error, ContextOverflowError)
            turn.stop = pb.ENDING_CONTEXT_OVERFLOW if overflow else pb.ENDING_MODEL_UNAVAILABLE
            turn.detail = str(error)
            span.set_attribute("error.type", type(error).__name__)
            return turn
        turn.reply.CopyFrom(completion.reply(conversation.turns))
        if policy.text_actions:
            del turn.reply.tool_calls[:]
        if (given := completion.usage) and given.prompt_tokens:
            usage = Usage(prompt_tokens=given.prompt_tokens, completion_tokens=given.completion_tokens or 0)
        else:
            usage = estimated_usage(messages, turn.reply)
        usage.model_seconds = seconds
        turn.usage.CopyFrom(usage)
        turn.cut_off = completion.choices[0].finish_reason == "length"
        span.set_attributes(chat_outcome(turn))

    if turn.cut_off and limit < wanted:
        turn.stop, turn.detail = pb.ENDING_BUDGET_SPENT, _SPENT
        return turn
    turn.calls.extend(read_calls(role, turn.reply, policy.text_actions, turn.cut_off))
    turn.tokens.CopyFrom(completion.tokens(conversation.token_ids))
    turn.policy_version = policy.version or completion.policy_version
    return turn


def estimated_usage(messages: list[dict[str, Any]], reply: ChatMessage) -> Usage:
    return Usage(
        prompt_tokens=len(json.dumps(messages)) // CHARS_PER_TOKEN,
        completion_tokens=reply.ByteSize() // CHARS_PER_TOKEN,
        estimated=True,
    )


def _prompt_bound(request: dict[str, Any], turn: TurnTaken, counted: int) -> int:
    """No fewer tokens than the prompt will have, since a token is at least a byte."""
    if counted:
        return counted + sum(message.ByteSize() + MARK_TOKENS for message in turn.inputs)
    return len(json.dumps(request)) + TEMPLATE_TOKENS
