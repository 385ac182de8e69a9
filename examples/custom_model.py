"""A model API: the client of an imaginary in-house gateway, which has a JSON form of its own.

EXECCRITIC_MODEL_API=$PWD/examples/custom_model.py:Gateway execcritic run TASKS --model M --model-url URL ...
"""

import json
from typing import Any

from execcritic.agent.models.http import HttpClient
from execcritic.agent.models.interface import (
    ContextOverflowError,
    ModelApi,
    ModelReply,
    ModelRequest,
    UnavailableError,
)
from execcritic.settings import Endpoint, Settings
from execcritic.v1.turns_pb2 import ChatMessage, ToolCall


class Gateway(ModelApi):
    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(endpoint, settings)
        self.http = HttpClient(self.url, {"X-Api-Key": self.key})

    async def complete(self, request: ModelRequest) -> ModelReply:
        body = {
            "model": request.model,
            "dialogue": request.converted(entry),
            "functions": {tool.name: [tool.description, tool.parameters] for tool in request.tools},
            "temperature": request.temperature,
            "limit": request.max_tokens,
        }
        retries, seconds = self.settings.model_retries, self.settings.model_seconds
        response = await self.http.send(
            "POST", "/generate", json.dumps(body).encode(), retries=retries, seconds=seconds
        )
        if response.status == 413:
            raise ContextOverflowError(response.text)
        if response.status != 200:
            raise UnavailableError(f"answered {response.status}: {response.text}")
        answer = json.loads(response.text)
        calls = [ToolCall(name=call["function"], arguments=call["json"]) for call in answer["calls"]]
        return ModelReply(
            ChatMessage(content=answer["text"], tool_calls=calls),
            cut_off=answer["truncated"],
            prompt_tokens=answer["tokens_in"],
            completion_tokens=answer["tokens_out"],
            seconds=response.seconds,
        )

    async def aclose(self) -> None:
        await self.http.aclose()


def entry(message: ChatMessage) -> dict[str, Any]:
    calls = [{"function": call.name, "json": call.arguments} for call in message.tool_calls]
    return {"speaker": message.role, "text": message.content, "calls": calls}
