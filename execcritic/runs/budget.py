"""A run's budget, shared out among its episodes. No share can be overspent, so neither can the whole."""

import math
import time
from collections.abc import Iterable, Mapping

from execcritic.errors import InputError
from execcritic.protocol.budgets import bought, cost
from execcritic.protocol.names import REPAIR_SEAT, test_seat
from execcritic.protocol.state import State
from execcritic.settings import SEAT_ENDPOINT, BudgetSettings, Price
from execcritic.v1.episodes_pb2 import EpisodeSpec, Policy
from execcritic.v1.events_pb2 import Allowance
from execcritic.v1.turns_pb2 import Purse

_ROUNDING = 1e-9


class BudgetAllocator:
    def __init__(self, budget: BudgetSettings, prices: Mapping[str, Price]) -> None:
        self._budget = budget
        self._prices = prices
        self._deadline = budget.seconds and time.time() + budget.seconds
        self._taken: dict[str, tuple[int, float]] = {}
        """By episode: what it spent, or while it is open, all that it may."""
        self._tokens, self._money = 0, 0.0

    def require_prices(self, specs: Iterable[EpisodeSpec]) -> None:
        models = {policy.model for spec in specs for policy in _policies(spec).values()}
        if self._budget.money and (unpriced := sorted(models - self._prices.keys())):
            raise InputError(f"budget.money needs the price of {unpriced[0]}. Add it under `prices`.")

    def grant(self, episode_id: str, spec: EpisodeSpec, among: int) -> Allowance:
        """An equal share of what is neither spent nor promised, split evenly between the seats."""
        allowance, budget, policies = Allowance(), self._budget, _policies(spec)
        if self._deadline:
            allowance.deadline.FromMilliseconds(round(self._deadline * 1000))
        self._take(episode_id, 0, 0)
        for seat, policy in policies.items() if budget.tokens or budget.money else ():
            purse, parts = allowance.purses[seat], among * len(policies)
            purse.MergeFrom(self._priced(policy))
            if budget.tokens:
                purse.tokens = max(budget.tokens - self._tokens, 0) // parts
            if budget.money:
                purse.money = max(budget.money - self._money, 0) / parts
        self._promise(episode_id, allowance)
        return allowance

    def account(self, episode_id: str, state: State) -> None:
        """Charges an open episode all that it may spend, and one that has ended what it did."""
        if state.allowance.purses and not state.ended:
            self._promise(episode_id, state.allowance)
        else:
            self.settle(episode_id, state)

    def settle(self, episode_id: str, state: State) -> None:
        """Charges what an episode has spent, and takes back the rest of its share."""
        bills = [(seat, *bought(state, seat)) for seat in state.seats.values()]
        bills += [
            (state.seats[name], turn.usage.prompt_tokens, turn.usage.completion_tokens)
            for (name, _), turn in state.turns.items()
            if name in state.seats
        ]
        # A seat that follows a training job is priced by the model that was asked for, not by its version.
        policies = _policies(state.requested or state.spec)
        prices = (self._priced(policies.get(seat.name, Policy())) for seat, _, _ in bills)
        money = sum(
            cost(*bill[1:], p.input_price, p.output_price) for bill, p in zip(bills, prices, strict=True)
        )
        self._take(episode_id, sum(prompt + completion for _, prompt, completion in bills), money)

    def bounds(self, state: State) -> bool:
        """Whether an open episode can go on within this budget. It may have begun under another, or none."""
        budget, allowance = self._budget, state.allowance
        deadline = allowance.deadline.ToMilliseconds() if allowance.HasField("deadline") else math.inf
        if self._deadline and deadline > round(self._deadline * 1000):
            return False
        policies = _policies(state.requested or state.spec).items()
        purses = [
            allowance.purses.get(seat, Purse()) for seat, one in policies if one.endpoint != SEAT_ENDPOINT
        ]
        tokens = not budget.tokens or (
            all(p.HasField("tokens") for p in purses) and self._tokens <= budget.tokens
        )
        money = not budget.money or (
            all(p.HasField("money") for p in purses) and self._money <= budget.money * (1 + _ROUNDING)
        )
        return not purses or (tokens and money)

    def _promise(self, episode_id: str, allowance: Allowance) -> None:
        purses = allowance.purses.values()
        self._take(episode_id, sum(purse.tokens for purse in purses), sum(purse.money for purse in purses))

    def _take(self, episode_id: str, tokens: int, money: float) -> None:
        before = self._taken.get(episode_id, (0, 0.0))
        self._taken[episode_id] = tokens, money
        self._tokens += tokens - before[0]
        self._money += money - before[1]

    def _priced(self, policy: Policy) -> Purse:
        price = self._prices.get(policy.model)
        return Purse(input_price=price.input, output_price=price.output) if price else Purse()


def _policies(spec: EpisodeSpec) -> dict[str, Policy]:
    found = {test_seat(n): source.policy for n, source in enumerate(spec.tests) if source.HasField("policy")}
    return found | ({REPAIR_SEAT: spec.repair_policy} if spec.HasField("repair_policy") else {})
