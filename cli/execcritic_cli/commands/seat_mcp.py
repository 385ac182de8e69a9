"""A seat as an MCP server on standard input and output."""

from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from execcritic.agent.role import AgentRole
from execcritic.agent.tools import Tool
from execcritic.client.seats.player import Answer, Player
from execcritic.errors import InputError, OperationalError

_THOUGHT = {"type": "string", "description": "Why you take this step. It is recorded with the turn."}


class _Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Take(_Nothing):
    which: str = Field(
        default="", description="A seat's or a task's id. Leave it out for the next free seat."
    )


_OWN: dict[str, tuple[str, type[_Nothing]]] = {
    "list_seats": ("List the open seats.", _Nothing),
    "take_seat": (
        "Take a seat, or go on in one that you hold. Returns your instructions and the issue.",
        _Take,
    ),
    "read_prompt": ("Read your instructions, the issue and the turns so far again.", _Nothing),
    "wait": ("Wait for the answer to your last turn, or read it again. It costs no turn.", _Nothing),
    "leave_seat": ("Free your seat for another player.", _Nothing),
}


class SeatServer:
    def __init__(self, role: AgentRole, player: Player, name: str, which: str, wait: float) -> None:
        self._role = role
        self._tools = role.widest.tools
        """Clients list them before a seat is taken, and may never ask again."""
        self._player = player
        self._name = name
        self._which = which
        self._wait = wait
        self._seat_id = ""

    async def serve(self) -> None:
        server = Server(
            f"execcritic-{self._role.name}",
            instructions=(
                f"You play the {self._role.name} agent. Call take_seat and follow what it returns. "
                "The repository can be reached only through this server's bash tool."
            ),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    async def _list(
        self, context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        own = [
            types.Tool(name=name, description=text, input_schema=model.model_json_schema())
            for name, (text, model) in _OWN.items()
        ]
        return types.ListToolsResult(tools=[*own, *map(_offered, self._tools)])

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            text, failed = (await self._answer(params.name, dict(params.arguments or {}))).text, False
        except ValidationError as error:
            text, failed = "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors()), True
        except (InputError, OperationalError) as error:
            text, failed = str(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def _answer(self, name: str, arguments: dict[str, Any]) -> Answer:
        player, tool = self._player, next((tool for tool in self._role.tools if tool.name == name), None)
        if not tool and name not in _OWN:
            raise InputError(f"there is no tool {name[:80]!r}. List this server's tools.")
        given = None if tool else _OWN[name][1].model_validate(arguments)
        if name == "list_seats":
            return await player.seats()
        if isinstance(given, _Take):
            answer = await player.take(given.which or self._which, self._name)
            self._seat_id, self._tools = answer.seat_id, self._role.under(answer.rules).tools
            return Answer(f"You hold seat {answer.seat_id}.\n\n{answer.text}")
        if not (seat := self._seat_id or self._which):
            raise InputError("you hold no seat. Call take_seat, with its id to go on in one that you held.")
        if tool:
            thought = str(arguments.pop("thought", None) or "")
            return await player.play(seat, name, arguments, thought, self._wait)
        if name == "leave_seat":
            return await player.leave(seat)
        return await player.read(seat, whole=name == "read_prompt", wait=self._wait if name == "wait" else 0)


def _offered(tool: Tool) -> types.Tool:
    schema = {**tool.parameters, "properties": {**tool.parameters["properties"], "thought": _THOUGHT}}
    return types.Tool(name=tool.name, description=tool.description, input_schema=schema)
