"""What a seat may spend of its run's budget."""

from execcritic.protocol.state import Seat, State
from execcritic.v1.turns_pb2 import Purse

_MILLION = 1_000_000


def cost(prompt_tokens: int, completion_tokens: int, input_price: float, output_price: float) -> float:
    return (prompt_tokens * input_price + completion_tokens * output_price) / _MILLION


def bought(state: State, seat: Seat) -> tuple[int, int]:
    """Counts prompt and completion tokens, without those that a fork inherits."""
    past = [turn.usage for turn in state.past_turns.get(seat.name, [])[: seat.turns]]
    return (
        seat.prompt_tokens - sum(usage.prompt_tokens for usage in past),
        seat.completion_tokens - sum(usage.completion_tokens for usage in past),
    )


def purse_left(state: State, seat: Seat) -> Purse | None:
    given = state.allowance.purses.get(seat.name)
    return None if given is None else after_paying(given, *bought(state, seat))


def after_paying(purse: Purse, prompt_tokens: int, completion_tokens: int) -> Purse:
    left = Purse(input_price=purse.input_price, output_price=purse.output_price)
    if purse.HasField("tokens"):
        left.tokens = purse.tokens - prompt_tokens - completion_tokens
    if purse.HasField("money"):
        left.money = purse.money - cost(prompt_tokens, completion_tokens, left.input_price, left.output_price)
    return left


def affordable_reply(purse: Purse, prompt_tokens: int, wanted: int) -> int:
    """Returns the most tokens, up to `wanted`, that a reply to such a prompt may have."""
    left, limits = after_paying(purse, prompt_tokens, 0), [wanted]
    if left.HasField("tokens"):
        limits.append(left.tokens)
    if left.HasField("money") and (left.money < 0 or left.output_price):
        limits.append(int(left.money * _MILLION / left.output_price) if left.money > 0 else 0)
    return max(min(limits), 0)
