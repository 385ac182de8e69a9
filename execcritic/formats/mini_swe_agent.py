"""mini-swe-agent's trajectories: commands in the text, as tool calls, or as items of the Responses API."""

import re
from typing import Any

from execcritic.formats.trajectories import Trajectory, text_of

Json = dict[str, Any]

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)
# Its trajectories leave out the one tool that it offers.
_BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}


def read(document: Json, name: str) -> Trajectory:
    info = document["info"]
    submission, status = info["submission"] or "", info["exit_status"] or "no exit status"
    messages = [_message(message) for message in document["messages"] if message.get("role") != "exit"]
    return Trajectory(
        format="mini-swe-agent",
        instance_id=document.get("instance_id") or name,
        model=((info.get("config") or {}).get("model") or {}).get("model_name") or "mini-swe-agent",
        role="repair",
        messages=messages,
        tools=[_BASH] if any(message.get("tool_calls") for message in messages) else [],
        # After an error, the submission is the error's text.
        patch=submission if re.search(r"(?m)^(diff --git|--- )", submission) else "",
        failure="" if status.lower() == "submitted" else f"the agent stopped with {status}",
    )


def _message(message: Json) -> Json:
    extra = message.get("extra") or {}
    if message.get("type") == "function_call_output":
        message = {"role": "tool", "tool_call_id": message["call_id"], "content": message["output"]}
    elif "output" in message:
        message = _response(message)
    response = extra["response"] if isinstance(extra.get("response"), dict) else message
    text = text_of(message.get("content"))
    commands = [action["command"] for action in extra.get("actions") or ()] or _COMMAND.findall(text)
    code = re.match(r"<returncode>(-?\d{1,3})<", text)
    # Version 1 keeps the reasoning only in the server's whole response.
    reply = (response.get("choices") or [{}])[0].get("message") or {}
    thoughts = (message.get("reasoning_content"), reply.get("reasoning_content"), reply.get("reasoning"))
    return {
        **message,
        "reasoning": next(filter(None, thoughts), None) if message["role"] == "assistant" else None,
        "usage": response.get("usage"),
        "command": commands[0] if len(commands) == 1 else None,
        "exit_code": int(code[1]) if code else extra.get("returncode"),
    }


def _response(response: Json) -> Json:
    def items(kind: str) -> list[Json]:
        return [item for item in response["output"] if item["type"] == kind]

    usage = response.get("usage") or {}
    return {
        "role": "assistant",
        "content": "".join(text_of(item["content"]) for item in items("message")),
        "reasoning_content": "".join(text_of(item.get("summary")) for item in items("reasoning")),
        "tool_calls": [{"id": item["call_id"], "function": item} for item in items("function_call")],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
        },
    }
