"""An episode as one agent knows it: a fold over its role's two topics."""

from execcritic.agent.conversation import Conversation
from execcritic.agent.role import AgentRole
from execcritic.settings import SEAT_ENDPOINT
from execcritic.v1 import episodes_pb2 as pb
from execcritic.v1.events_pb2 import Event, SeatTaken, TurnTaken

Key = tuple[str, int]
"""A seat and a turn."""


class AgentState:
    """The conversations of an agent's seats. A turn counts once it is read back, so none is taken twice."""

    def __init__(self, role: AgentRole) -> None:
        self.closed = False
        self.conversations: dict[str, Conversation] = {}
        self.observed: dict[Key, Event] = {}
        self.claims: dict[str, list[SeatTaken]] = {}
        self._endings: dict[str, pb.Ending.ValueType] = {}
        """By seat, and under "" the episode's."""
        self._role = role
        self._taken: dict[Key, TurnTaken] = {}

    def take_in(self, events: list[Event]) -> None:
        for event in events:
            key = (event.seat, event.step)
            if event.HasField("turn_taken"):
                self._taken.setdefault(key, event.turn_taken)
            elif event.HasField("observed"):
                self.observed.setdefault(key, event)
            elif event.HasField("seat_closed"):
                alone = event.seat_closed.seat_only
                self.closed |= not alone
                self._endings.setdefault(event.seat if alone else "", event.seat_closed.ending)
            elif event.HasField("seat_taken") and event.step == len(self.claims.setdefault(event.seat, [])):
                self.claims[event.seat].append(event.seat_taken)
            if event.observed.HasField("briefing") and event.seat not in self.conversations:
                self.conversations[event.seat] = Conversation(self._role, event.observed.briefing)
                for earlier in event.observed.past:
                    self.conversations[event.seat].add(earlier)
        for seat, conversation in self.conversations.items():
            while turn := self._taken.pop((seat, conversation.turns), None):
                self.observed.pop((seat, conversation.turns), None)
                conversation.add(turn)

    def due(self) -> list[Key]:
        """Lists the turns that a model is to be asked for."""
        turns = ((seat, c.turns) for seat, c in self.conversations.items() if not self.is_open(seat))
        return [key for key in turns if key in self.observed]

    def is_open(self, seat: str) -> bool:
        return self.conversations[seat].briefing.policy.endpoint == SEAT_ENDPOINT

    def ending(self, seat: str) -> pb.Ending.ValueType:
        return self._endings.get(seat) or self._endings.get("", pb.ENDING_UNSPECIFIED)
