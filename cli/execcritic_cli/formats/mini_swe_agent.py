"""mini-swe-agent's trajectories: version 1 with commands in the text, and version 2 with tool calls."""

import re
from typing import Any

from execcritic_cli.formats.trajectories import Trajectory, text_of

Json = dict[str, Any]

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)


def read(document: Json, name: str) -> Trajectory:
    info = document.get("info") or {}
    submission = info.get("submission") or ""
    return Trajectory(
        format="mini-swe-agent",
        instance_id=document.get("instance_id") or name,
        model=((info.get("config") or {}).get("model") or {}).get("model_name") or "mini-swe-agent",
        role="repair",
        messages=[_message(message) for message in document["messages"] if message["role"] != "exit"],
        # After an error, the submission is the error's text.
        patch=submission if re.search(r"(?m)^(diff --git|--- )", submission) else "",
    )


def _message(message: Json) -> Json:
    extra = message.get("extra") or {}
    response, text = extra.get("response"), text_of(message.get("content"))
    commands = _COMMAND.findall(text) if message["role"] == "assistant" else []
    code = re.match(r"<returncode>(-?\d{1,3})<", text)
    return {
        **message,
        "reasoning": message.get("reasoning_content"),
        "usage": response.get("usage") if isinstance(response, dict) else None,
        "command": commands[0] if len(commands) == 1 else None,
        "exit_code": int(code[1]) if code else extra.get("returncode"),
    }
