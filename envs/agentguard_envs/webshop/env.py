"""WebShop as an environment."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentguard import Action, InputError
from agentguard_envs.base import Observation, Result, TextEnv, chat, find, level, read_json
from agentguard_envs.webshop import generator, search
from agentguard_envs.webshop.catalogue import Catalogue, Product, read_items
from agentguard_envs.webshop.goals import Goal, Judge, human_goal, synthetic_goal
from agentguard_envs.webshop.site import Visit

_SYSTEM = (
    "You are shopping. Search, click the code of the product that best meets the instruction, "
    "click each option that it asks for, and click Buy Now. "
    "Answer with one action: search[words], click[a label shown in brackets] or think[a note]."
)
_EXAMPLE = (
    "WebShop\nInstruction:\n"
    "Find me a foldable umbrella with color: red, and price lower than 20.00 dollars\n[Search]",
    "search[foldable umbrella]",
    "[Back to Search]\nPage 1 (Total results: 50)\n[Next >]\n"
    "[X04RT71KQ2]\nBeach Parasol\n$30.0\n[X08HB25MZ9]\nFoldable Umbrella\n$12.0",
    "click[X08HB25MZ9]",
    "[Back to Search]\n[< Prev]\ncolor [navy] [red]\nFoldable Umbrella\nPrice: $12.0\n"
    "[Description]\n[Features]\n[Reviews]\n[Buy Now]",
    "click[red]",
    "You have clicked red.",
    "click[Buy Now]",
    "WebShop\nInstruction:\n"
    "I need a kettle that is cordless, and price lower than 40.00 dollars\n[Search]",
    "search[cordless kettle]",
    "[Back to Search]\nPage 1 (Total results: 50)\n[Next >]\n"
    "[X01WD63PL5]\nCordless Kettle\n$25.5\n[X07NC90VA4]\nCordless Steel Kettle\n$79.0",
    "click[X01WD63PL5]",
    "[Back to Search]\n[< Prev]\nCordless Kettle\nPrice: $25.5\n"
    "[Description]\n[Features]\n[Reviews]\n[Buy Now]",
    "click[Buy Now]",
)
_ACTION = re.compile(r"(?P<action>(?:search|click|think)\[.*\])(?P<end>[^\]\n]*\n)?")
_INVALID_IN_A_ROW = 3
_ALL_HUMAN_GOALS = 12_087
_TEST, _DEV = slice(500), slice(500, 1500)


class WebShopEnv(TextEnv):
    """Shopping tasks: search a shop, choose a product and its options, and buy it.

    `data` is a folder with the original tasks. Without it, `count` tasks are generated from `seed`,
    at a `difficulty` from 1 to 3. A generated shop has `products` products. A page of results shows
    `page_size`.
    """

    name = "webshop"
    max_steps = 15
    guard_settings = {"extract": _ACTION, "max_tokens": 64}
    selects_trajectories = True
    paper_policies = ("greedy", "sc", "soft-sc-min", "adaptive-sc:0.85", "adaptive-soft-sc:3")
    history_characters = 6400

    def __init__(
        self,
        data: Path | str | None = None,
        difficulty: int = 2,
        products: int = 1000,
        count: int = 200,
        page_size: int = 10,
        seed: int = 0,
    ) -> None:
        self._seed, self._page_size = seed, page_size
        self._entries: dict[str, tuple[str, Any]] = {}
        if data is None:
            self._generate(level(difficulty, 3), products, count)
        else:
            self._read(Path(data).expanduser())
        self.source += f", seed {seed}, {page_size} results a page"
        self._ids = list(self._entries)

    def _generate(self, difficulty: int, products: int, count: int) -> None:
        def item(number: int) -> dict[str, Any]:
            return generator.item(self._seed, number, difficulty)

        self.source = f"generated, difficulty {difficulty}, {products} products"
        self.catalogue = Catalogue(
            lambda: map(item, range(products)), (self.source, self._seed, item(0))
        )
        self.judge = Judge(
            lambda product: item(int(product.asin[1:]))["attributes"],
            lambda product: [product.query],
            generator.COLOURS,
        )
        for entry in map(item, range(min(count, products))):
            self._entries[f"synthetic:{entry['asin']}"] = entry["asin"], entry

    def _read(self, folder: Path) -> None:
        items, notes = (
            max(find(folder, f"{stem}*.json", "webshop"), key=lambda p: p.stat().st_size)
            for stem in ("items_shuffle", "items_ins_v2")
        )
        stat = items.stat()
        self.catalogue = Catalogue(
            lambda: read_items(items), (str(items.resolve()), stat.st_size, stat.st_mtime)
        )
        entries = read_json(notes)

        def optional(name: str) -> Any:
            path = next(folder.rglob(name), None)
            return read_json(path) if path else {}

        nouns, colours = optional("title_nouns.json"), optional("colors.json")
        people = optional("items_human_ins.json")

        def nouns_of(product: Product) -> Sequence[str]:
            if nouns and product.asin not in nouns:
                raise InputError(f"title_nouns.json lacks {product.asin}: list every product.")
            return list(nouns[product.asin]) if nouns else search.terms(product.title)

        self.judge = Judge(
            lambda product: entries.get(product.asin, {}).get("attributes", ()),
            nouns_of,
            colours or generator.COLOURS,
        )
        rows = {asin: row for asin in people if (row := self.catalogue.position(asin))}
        for asin in sorted(rows, key=rows.__getitem__):
            for index, entry in enumerate(people[asin]):
                if entry["instruction_attributes"]:
                    self._entries[f"human:{asin}:{index}"] = asin, entry
        if len(self._entries) != _ALL_HUMAN_GOALS:
            for asin, entry in entries.items():
                if (
                    entry.get("instruction")
                    and entry.get("instruction_attributes")
                    and self.catalogue.position(asin)
                ):
                    self._entries[f"synthetic:{asin}"] = asin, entry
        self.source = (
            f"original WebShop ({items.name}){'' if nouns and colours else ', approximate reward'}"
        )

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def tasks(self, split: str = "all") -> list[str]:
        """With the full original data, use WebShop's own dev and test splits."""
        if len(self._ids) != _ALL_HUMAN_GOALS or split not in ("dev", "test"):
            return super().tasks(split)
        ids = list(self._ids)
        random.Random(233).shuffle(ids)  # Upstream's own split.
        return ids[_TEST if split == "test" else _DEV]

    def goal(self, task: str) -> Goal:
        """Return what the shopper of a task wants."""
        asin, entry = self._entries[task]
        product = self.catalogue.get(asin)
        assert product
        make = human_goal if task.startswith("human") else synthetic_goal
        return make(product, entry, random.Random(f"{self._seed} {task}"))

    def begin(self, task: str) -> Observation:
        self._goal, self._invalid = self.goal(task), 0
        self._visit = Visit(self.catalogue, self._goal.instruction, self._page_size)
        return chat(_SYSTEM, *_EXAMPLE, self._visit.text())

    def act(self, action: Action) -> Result:
        visit = self._visit
        seen = visit.act(action.text)
        self._invalid = 0 if seen else self._invalid + 1
        if visit.has_bought and visit.product:
            score = self.judge.reward(
                self._goal, visit.product, visit.chosen.values(), visit.product.price
            )
            return Result(f"Your score (min 0.0, max 1.0): {score}", score)
        return Result(
            seen or "That action is not possible here.", done=self._invalid == _INVALID_IN_A_ROW
        )

    def notes(self) -> dict[str, Any]:
        """Give the id of the product that was bought as the "outcome", on which episodes vote."""
        visit = self._visit
        return {"outcome": visit.product.asin} if visit.has_bought and visit.product else {}

    def close(self) -> None:
        self.catalogue.close()
