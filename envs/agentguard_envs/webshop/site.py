"""The shop's pages, and what each action does on them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from agentguard_envs.webshop.catalogue import Catalogue, Product

_ACTION = re.compile(r"(search|click|think)\[(.*)\]", re.DOTALL | re.IGNORECASE)


class Link(NamedTuple):
    """Something to click. `follow` acts, and may return text to show in place of the page."""

    label: str
    follow: Callable[[], str | None]


Line = Sequence[str | Link]


@dataclass
class Visit:
    """One shopper's way through the shop."""

    catalogue: Catalogue
    instruction: str
    page_size: int
    results: list[Product] | None = None
    page: int = 0
    product: Product | None = None
    section: list[str] | None = None
    chosen: dict[str, str] = field(default_factory=dict)
    has_bought: bool = False

    def act(self, action: str) -> str | None:
        """Take an action, and return what the shopper then sees. An invalid action gives None."""
        match = _ACTION.match(action.strip())
        if not match:
            return None
        verb, argument = match[1].lower(), match[2].strip().lower()
        if verb == "think":
            return "OK."
        if verb == "search":
            self._go(results=self.catalogue.search(argument), page=0, product=None, section=None)
            return self.text()
        links = [item for line in self._lines() for item in line if isinstance(item, Link)]
        links = [link for link in links if link.label.lower() == argument]
        if not links:
            return None
        # If two options offer the same value, each click sets the next of them in turn.
        taken = sum(value == argument for value in self.chosen.values())
        return links[taken % len(links)].follow() or self.text()

    def text(self) -> str:
        """Return the current page as text, with each link in brackets."""

        def shown(item: str | Link) -> str:
            return item if isinstance(item, str) else f"[{item.label}]"

        return "\n".join(" ".join(map(shown, line)) for line in self._lines())

    def _lines(self) -> list[Line]:
        if self.results is None:
            return [["WebShop"], ["Instruction:"], [self.instruction], ["[Search]"]]
        home = self._link("Back to Search", results=None, product=None, section=None)
        if self.product is None:
            return [[home], *self._results(self.results)]
        if self.section is not None:
            return [
                [home],
                [self._link("< Prev", section=None)],
                *([line] for line in self.section),
            ]
        return [[home], [self._link("< Prev", product=None)], *self._item(self.product)]

    def _results(self, results: list[Product]) -> list[Line]:
        lines: list[Line] = [[f"Page {self.page + 1} (Total results: {len(results)})"]]
        first = self.page * self.page_size
        if self.page:
            lines.append([self._link("< Prev", page=self.page - 1)])
        if first + self.page_size < len(results):
            lines.append([self._link("Next >", page=self.page + 1)])
        for product in results[first : first + self.page_size]:
            lines += [
                [self._link(product.asin, product=product, chosen={})],
                [product.title],
                [_price(product)],
            ]
        return lines

    def _item(self, product: Product) -> list[Line]:
        sections = {
            "Description": [product.description],
            "Features": product.bullets,
            "Reviews": [],
        }
        options: list[Line] = [
            [name, *(Link(value, partial(self._choose, name, value)) for value in values)]
            for name, values in product.options.items()
        ]
        return [
            *options,
            [product.title],
            [f"Price: {_price(product)}"],
            ["Rating: N.A."],
            *([self._link(label, section=lines)] for label, lines in sections.items()),
            [self._link("Buy Now", has_bought=True)],
        ]

    def _choose(self, name: str, value: str) -> str:
        self.chosen[name] = value
        return f"You have clicked {value}."

    def _link(self, label: str, **state: object) -> Link:
        return Link(label, partial(self._go, **state))

    def _go(self, **state: object) -> None:
        vars(self).update(state)


def _price(product: Product) -> str:
    return " to ".join(f"${price}" for price in product.prices)
