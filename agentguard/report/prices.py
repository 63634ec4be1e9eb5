"""Turning tokens into US dollars, at your own prices or at the list prices of genai-prices."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice, PriceCalculation, TieredPrices

from agentguard.errors import InputError
from agentguard.models.charges import COUNTS
from agentguard.report.results import Amount, Cost, ModelCost
from agentguard.store import Store
from agentguard.store.daily_totals import SIZE_STEP
from agentguard.store.retention import DAY

NO_PRICE = "no price is known"
NO_TOKENS = "no tokens were reported"

_DOCUMENT = "prices"
_VERSION = 1


@dataclass(frozen=True)
class Price:
    """What a million tokens of one model cost you, in US dollars.

    Args:
        input: The price of prompt tokens.
        output: The price of completion tokens, including hidden reasoning.
        cached: The price of prompt tokens that are read from a cache. By default, `input`.
        cache_write: The price of prompt tokens that are stored in a cache. By default, `input`.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_default = value is None and name not in ("input", "output")
            if not (is_default or (isinstance(value, int | float) and 0 <= value < inf)):
                raise InputError(f"The {name} price is {value!r}: use a number from 0 up.")


def saved_prices(store: Store) -> dict[str, Price]:
    """Return the prices that `set_price` has saved in a store, by the model's name."""
    saved = store.document(_DOCUMENT) or {"version": _VERSION, "models": {}}
    if saved["version"] != _VERSION:
        raise InputError("The store's prices are from a newer agentguard: upgrade.")
    return {model: Price(**price) for model, price in saved["models"].items()}


def set_price(store: Store, model: str, price: Price | None) -> None:
    """Save a model's price for every report on this store, of past steps too. None removes it.

    `model` is the name as the report's table of models shows it.
    """
    prices = {**saved_prices(store), model: price}
    models = {name: asdict(own) for name, own in prices.items() if own}
    store.put_document(_DOCUMENT, {"version": _VERSION, "models": models})


class _Group(NamedTuple):
    """Tokens that all have one price. `rates` is the `id` of their `ModelPrice`."""

    payer: str
    model: str
    basis: str
    size: int
    rates: int


def cost_of(rows: Iterable[Any], own_prices: Mapping[str, Price]) -> Cost:
    """Price the rows of `daily_totals.tokens_by_day`.

    Your own price outranks a price that the provider stated, and that outranks the list price.
    """
    own = {model: _as_rates(price) for model, price in own_prices.items()}
    groups: dict[_Group, list[Any]] = defaultdict(list)
    known: dict[int, ModelPrice | None] = {}
    for day, _, payer, model, basis, size, *sums in rows:
        rates = own.get(model) or _list_rates(model, day)
        known[id(rates)] = rates
        groups[_Group(payer, model, basis, size, id(rates))].append(sums)
    dollars: dict[_Group, float | None] = {}
    tokens: dict[str, Counter[str]] = defaultdict(Counter)
    sources: dict[str, set[str]] = defaultdict(set)
    for group, days in groups.items():
        *sums, stated = map(sum, zip(*days, strict=True))
        counts = dict(zip(COUNTS, sums, strict=True))
        dollars[group], source = _priced(group, counts, stated, known[group.rates], own)
        sources[group.model].add(source)
        added = (counts["prompt_tokens"] + counts["completion_tokens"]) * (group.payer == "guard")
        tokens[group.model].update(counts, guard_tokens=added)

    def amount(field: str, *values: str) -> Amount:
        parts = [part for group, part in dollars.items() if getattr(group, field) in values]
        total = sum(filter(None, parts))
        return Amount(dollars=None if None in parts else total, at_least=total)

    models = [
        ModelCost(
            model=model, priced_by=sorted(sources[model]), total=amount("model", model), **counts
        )
        for model, counts in tokens.items()
    ]
    agent, guard = amount("payer", "agent"), amount("payer", "guard")
    if any(group.payer == "both" for group in groups):
        agent.dollars = guard.dollars = None
    return Cost(
        total=amount("payer", "agent", "guard", "both"),
        agent=agent,
        guard=guard,
        undivided=amount("payer", "both"),
        models=sorted(models, key=lambda model: (-model.total.at_least, model.model)),
    )


def _priced(
    group: _Group,
    counts: dict[str, int],
    stated: float,
    rates: ModelPrice | None,
    own: Mapping[str, ModelPrice],
) -> tuple[float | None, str]:
    """Return the group's price, and where that price came from or why there is none."""
    if group.basis == "nothing":
        return None, NO_TOKENS
    if group.basis == "stated" and group.model not in own:
        return stated, "the provider's bill"
    if rates is None:
        return None, NO_PRICE
    prompt = counts["prompt_tokens"]
    cached = min(counts["cached_tokens"], prompt)
    usage = Usage(
        input_tokens=prompt,
        cache_read_tokens=cached,
        cache_write_tokens=min(counts["cache_write_tokens"], prompt - cached),
        output_tokens=counts["completion_tokens"],
    )
    dollars = float(_at_length(rates, group.size * SIZE_STEP + 1).calc_price(usage)["total_price"])
    if group.model in own:
        return dollars, "your price"
    listed = _listing(group.model)
    assert listed
    return dollars, f"{listed.provider.name}'s list price for {listed.model.id}"


def _at_length(rates: ModelPrice, tokens: int) -> ModelPrice:
    """Return the flat prices of prompts of this length, so that many can be priced as one."""

    def flat(price: Any) -> Any:
        if not isinstance(price, TieredPrices):
            return price
        return next((tier.price for tier in price.tiers[::-1] if tokens > tier.start), price.base)

    return ModelPrice(**{name: flat(price) for name, price in vars(rates).items()})


def _as_rates(price: Price) -> ModelPrice:
    names = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
    given = zip(names, vars(price).values(), strict=True)
    return ModelPrice(**{name: Decimal(str(value)) for name, value in given if value is not None})


@lru_cache(maxsize=16_384)
def _list_rates(model: str, day: int) -> ModelPrice | None:
    """Return the list prices that were in force at noon on that day."""
    listed = _listing(model)
    rates = listed and listed.model.get_prices(datetime.fromtimestamp((day + 0.5) * DAY, UTC))
    # The list has entries without a price for tokens, and those are not free.
    return rates if rates and rates.input_mtok is not None else None


@lru_cache(maxsize=1024)
def _listing(model: str) -> PriceCalculation | None:
    try:
        # As "litellm", a name such as "anthropic/claude-sonnet-4-5" may begin with its provider.
        # Google's client writes "models/" before every name.
        return calc_price(Usage(), model.removeprefix("models/"), provider_id="litellm")
    except LookupError:
        return None
