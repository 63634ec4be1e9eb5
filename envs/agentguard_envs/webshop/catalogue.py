"""Products, streamed from WebShop's files into an index on disk."""

from __future__ import annotations

import json
import random
import re
import shutil
import sqlite3
import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from agentguard import InputError
from agentguard._internal.folders import cache_folder
from agentguard.models.protocol import stable_hash
from agentguard.traces.faults import MALFORMED, describe
from agentguard_envs.webshop import search

_INDEX_VERSION = 1
_PRICE_IF_MISSING = 100.0


class Product(NamedTuple):
    """One product. `asin` is its id, and `prices` is one price or the two ends of a range."""

    asin: str
    title: str
    description: str
    bullets: list[str]
    options: dict[str, list[str]]
    prices: list[float]
    query: str
    category: str

    @property
    def price(self) -> float:
        """The price to pay. Within a range it is drawn at random, the same each time."""
        return random.Random(self.asin).uniform(self.prices[0], self.prices[-1])

    @property
    def document(self) -> str:
        """The text that the search engine indexes."""
        options = ", and ".join(
            f"{name}: {', '.join(values)}" for name, values in self.options.items()
        )
        return " ".join([self.title, self.description, *self.bullets[:1], options])


def product_of(item: dict[str, Any]) -> Product:
    """Read a product from an entry of WebShop's catalogue."""
    bullets = item.get("small_description") or []
    prices = re.findall(r"\d[\d,]*\.?\d*", item.get("pricing") or "")[:2]
    return Product(
        item["asin"],
        item["name"],
        item.get("full_description") or "",
        [bullets] if isinstance(bullets, str) else bullets,
        {
            name.lower(): [
                choice["value"].strip().replace("/", " | ").lower() for choice in choices
            ]
            for name, choices in (item.get("customization_options") or {}).items()
            if choices
        },
        [float(price.replace(",", "")) for price in prices] or [_PRICE_IF_MISSING],
        item.get("query", "").lower().strip(),
        item.get("product_category", ""),
    )


def read_items(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the entries of a catalogue file, without reading it all into memory."""
    try:
        with path.open("rb") as file:
            file.seek(len(BOM_UTF8) * file.read(3).startswith(BOM_UTF8))
            yield from ijson.items(file, "item")
    except ijson.JSONError as error:
        raise InputError(f"{path} is not a whole JSON list of products: get it again.") from error


class Catalogue:
    """The shop's products, searchable and on disk.

    The index is built from `items()` the first time, and kept in the user's cache folder.
    `identity` is any value that changes when the items do.
    """

    def __init__(self, items: Callable[[], Iterable[dict[str, Any]]], identity: object) -> None:
        cache = cache_folder()
        folder = cache / f"webshop-{stable_hash(_INDEX_VERSION, identity):x}"
        if not folder.exists():
            cache.mkdir(parents=True, exist_ok=True)
            building = Path(tempfile.mkdtemp(dir=cache))
            try:
                _build(items(), building)
                if not folder.exists():
                    building.rename(folder)
            finally:
                shutil.rmtree(building, ignore_errors=True)
        self._index = search.Index(folder)
        self._database = sqlite3.connect(folder / "products.db")

    def search(self, query: str) -> list[Product]:
        """Return the best 50 products for a query."""
        return [
            product for row in self._index.search(query) if (product := self._one("rowid", row + 1))
        ]

    def get(self, asin: str) -> Product | None:
        """Return the product with this id, or None."""
        return self._one("asin", asin)

    def position(self, asin: str) -> int | None:
        """Return a product's place in the catalogue's file, counted from 1, or None."""
        row = self._database.execute("SELECT rowid FROM products WHERE asin = ?", [asin]).fetchone()
        return row[0] if row else None

    def close(self) -> None:
        """Close the file of products."""
        self._database.close()

    def _one(self, column: str, value: object) -> Product | None:
        row = self._database.execute(
            f"SELECT product FROM products WHERE {column} = ?", [value]
        ).fetchone()
        return Product(*json.loads(row[0])) if row else None


def _build(items: Iterable[dict[str, Any]], folder: Path) -> None:
    with closing(sqlite3.connect(folder / "products.db")) as database, database:
        database.execute("CREATE TABLE products (asin TEXT UNIQUE, product TEXT)")

        def documents() -> Iterator[str]:
            for number, item in enumerate(items, 1):
                try:
                    if item["asin"] == "nan" or len(item["asin"]) > 10:
                        continue
                    product = product_of(item)
                    document, row = product.document, (product.asin, json.dumps(product))
                except MALFORMED as error:
                    raise InputError(
                        f"In product {number:,} of the catalogue {describe(error)}: get it again."
                    ) from error
                if database.execute("INSERT OR IGNORE INTO products VALUES (?, ?)", row).rowcount:
                    yield document
            if not database.total_changes:
                raise InputError("The catalogue holds no product: give a JSON list of them.")

        search.build(documents(), folder)
