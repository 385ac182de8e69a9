"""An agent service. It reads its role's observations, asks a model, and writes its role's actions."""

import asyncio
import contextlib
import functools
import logging
from typing import Any

import grpc

from execcritic.agent.conversation import Conversation
from execcritic.agent.models import load_api, open_model
from execcritic.agent.models.interface import ModelApi
from execcritic.agent.open_seats.api import API, OpenSeatApi
from execcritic.agent.role import AgentRole
from execcritic.agent.state import AgentState, Key
from execcritic.agent.turn import take_turn
from execcritic.bus.dispatcher import Dispatcher
from execcritic.bus.inbox import Inbox
from execcritic.bus.spans import note_arrival
from execcritic.bus.steps import Steps
from execcritic.service import hosting, tracing
from execcritic.settings import DEFAULT_ENDPOINT, Endpoint, Settings
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1 import services_pb2 as api
from execcritic.v1.events_pb2 import Event, TurnTaken
from execcritic.v1.seats_pb2_grpc import add_SeatServiceServicer_to_server
from execcritic.v1.services_pb2_grpc import AgentServiceServicer, add_AgentServiceServicer_to_server

log = logging.getLogger(__name__)


def serve(role: AgentRole, settings: Settings) -> None:
    """Runs a role's agent service until SIGTERM."""
    # Imported now, a model API loads while the broker starts, and a wrong one is refused at once.
    for endpoint in _endpoints(role, settings).values():
        load_api(endpoint, settings)
    hosting.serve(role.user, settings, functools.partial(_build, role))


def _endpoints(role: AgentRole, settings: Settings) -> dict[str, Endpoint]:
    return {DEFAULT_ENDPOINT: settings.endpoint(role.name), **settings.endpoints}


async def _build(
    role: AgentRole, host: hosting.Host, resources: contextlib.AsyncExitStack
) -> hosting.Service:
    models = {name: open_model(one, host.settings) for name, one in _endpoints(role, host.settings).items()}
    for model in models.values():
        resources.push_async_callback(model.aclose)
    agent = Agent(role, host, models)
    add_AgentServiceServicer_to_server(agent, host.server)
    add_SeatServiceServicer_to_server(agent.open_seats, host.server)
    return hosting.Service("execcritic.v1.AgentService", agent.dispatcher, more_apis=[API], load=agent.load)


class Agent(AgentServiceServicer):
    def __init__(self, role: AgentRole, host: hosting.Host, models: dict[str, ModelApi]) -> None:
        self._role = role
        self._publisher = host.publisher
        self._models = models
        # An episode waits in the harness between its turns, so only the calls to a model are bounded.
        self._calls = asyncio.Semaphore(host.settings.workers)
        self._running = self._waiting = 0
        self.dispatcher = Dispatcher(
            host.settings.kafka,
            role.user,
            (f"{role.name}.observations", f"{role.name}.actions"),
            opens=lambda event: event.observed.HasField("briefing"),
            handle=self._play,
            slots=host.settings.workers,
        )
        self.open_seats = OpenSeatApi(role, host.publisher, self.dispatcher.ready.is_set)

    def load(self) -> api.Load:
        return api.Load(running=self._running, waiting=max(self._waiting - self._running, 0))

    async def GetAgentStatus(
        self, request: api.GetAgentStatusRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> api.GetAgentStatusResponse:
        return api.GetAgentStatusResponse(load=self.load(), role=self._role.name, endpoints=self._models)

    async def _play(self, inbox: Inbox) -> None:
        state = AgentState(self._role)

        async def answer(key: Key) -> None:
            asked, event = state.observed[key], inbox.event(*key)
            attributes: tracing.Attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": self._role.name,
                "gen_ai.conversation.id": f"{inbox.episode_id}/{key[0]}",
                "execcritic.turn": key[1],
            }
            with tracing.span(f"invoke_agent {self._role.name}", attributes, parent=asked.traceparent):
                event.turn_taken.CopyFrom(await self._turn(state.conversations[key[0]], asked))
                await self._publisher.publish(event)

        state.take_in(inbox.take())
        with self.open_seats.offering(inbox, state) as refresh:
            async with Steps[Key](inbox) as steps:
                while not state.closed:
                    refresh()
                    await steps.advance(state.due(), answer)
                    state.take_in(inbox.take())

    async def _turn(self, conversation: Conversation, asked: Event) -> TurnTaken:
        name = conversation.briefing.policy.endpoint or DEFAULT_ENDPOINT
        if name not in self._models:
            detail = (
                f"the {self._role.name} agent has no endpoint {name!r}. It has: {', '.join(self._models)}."
            )
            return TurnTaken(stop=pb.ENDING_MODEL_UNAVAILABLE, detail=detail)
        self._waiting += 1
        try:
            async with self._calls:
                note_arrival(asked)
                self._running += 1
                try:
                    return await take_turn(conversation, asked.observed, self._models[name])
                finally:
                    self._running -= 1
        except Exception as error:
            log.exception("unexpected failure")
            return TurnTaken(
                stop=pb.ENDING_HARNESS_ERROR, detail=f"the agent service met a {type(error).__name__}"
            )
        finally:
            self._waiting -= 1
