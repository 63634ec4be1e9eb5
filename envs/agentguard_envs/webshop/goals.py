"""Shoppers' goals, and the reward for a purchase."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rapidfuzz import fuzz, utils

from agentguard_envs.webshop.catalogue import Product

_NO_CAP = 1_000_000.0
_HIGHEST_CAP = 990
_CLOSE_ENOUGH = 85


class Goal(NamedTuple):
    """What a shopper wants: the instruction, and the product that it was written for."""

    product: Product
    instruction: str
    attributes: Sequence[str]
    options: Sequence[str]
    price_cap: float


def human_goal(product: Product, entry: Mapping[str, Any], rng: random.Random) -> Goal:
    """Build a goal from an instruction that a person wrote, adding a limit on the price."""
    text = entry["instruction"].strip(".")
    return _capped(
        product, text, entry["instruction_attributes"], entry.get("instruction_options") or [], rng
    )


def synthetic_goal(product: Product, entry: Mapping[str, Any], rng: random.Random) -> Goal:
    """Build a goal from a generated instruction, with one random choice of options.

    Making a goal of every combination would let a few products with many options dominate.
    """
    chosen = {name: rng.choice(product.options[name]) for name in sorted(product.options)}
    wishes = ", and ".join(f"{name}: {value}" for name, value in chosen.items())
    text = entry["instruction"] + (f" with {wishes}" if wishes else "")
    return _capped(product, text, entry["instruction_attributes"], list(chosen.values()), rng)


def _capped(
    product: Product,
    text: str,
    attributes: Sequence[str],
    options: Sequence[str],
    rng: random.Random,
) -> Goal:
    caps = range(int(product.price // 10) * 10 + 10, _HIGHEST_CAP + 1, 10)[:4]
    if len(caps) < 2:
        return Goal(product, text, attributes, options, _NO_CAP)
    cap = max(rng.sample(caps, 2))
    return Goal(
        product, f"{text}, and price lower than {cap:.2f} dollars", attributes, options, cap
    )


@dataclass
class Judge:
    """WebShop's reward, given functions that list a product's attributes and its title's nouns."""

    attributes: Callable[[Product], Sequence[str]]
    nouns: Callable[[Product], Sequence[str]]
    colours: Sequence[str]

    def reward(self, goal: Goal, bought: Product, options: Iterable[str], price: float) -> float:
        """Score a purchase from 0 to 1 by the attributes, options and price that it meets."""
        text = [
            part.lower() for part in (bought.title, " ".join(bought.bullets), bought.description)
        ]
        met = sum(
            _any_alike(wanted, self.attributes(bought)) or any(wanted in part for part in text)
            for wanted in goal.attributes
        )
        chosen = list(map(self._as_colour, options))
        met += sum(_any_alike(self._as_colour(wanted), chosen) for wanted in goal.options)
        met += price <= goal.price_cap
        return (
            self._kinship(goal.product, bought)
            * met
            / (len(goal.attributes) + len(goal.options) + 1)
        )

    def _as_colour(self, option: str) -> str:
        return next((colour for colour in self.colours if colour in option), option)

    def _kinship(self, wanted: Product, bought: Product) -> float:
        """Return how well the bought product's type matches the wanted one's: 0, 0.1, 0.5 or 1."""
        nouns = self.nouns(wanted)
        overlap = len(set(nouns) & set(self.nouns(bought))) / len(nouns) if nouns else 0.2
        if overlap < 0.1:
            return 0.1 if overlap else 0.0
        first, second = (
            {part.strip() for part in p.category.split("\u203a")} for p in (wanted, bought)
        )
        return (
            1.0
            if wanted.query == bought.query or len(first & second) >= 2 or overlap > 0.2
            else 0.5
        )


def _any_alike(wanted: str, offered: Iterable[str]) -> bool:
    def plain(text: str) -> str:
        return utils.default_process(text.encode("ascii", "ignore").decode())

    # Equal texts count even where they have no ASCII to compare.
    return any(
        other == wanted or round(fuzz.token_set_ratio(plain(wanted), plain(other))) > _CLOSE_ENOUGH
        for other in offered
    )
