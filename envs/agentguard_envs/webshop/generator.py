"""Generating products and instructions, in WebShop's own formats."""

from __future__ import annotations

import random
from itertools import product
from typing import Any

_KINDS = {
    "Kitchen": ["kettle", "skillet", "teapot", "blender", "toaster", "colander"],
    "Outdoors": ["tent", "hammock", "lantern", "backpack", "canteen", "stove"],
    "Clothing": ["jacket", "sweater", "scarf", "raincoat", "vest", "apron"],
    "Furniture": ["stool", "bookcase", "desk", "lamp", "bench", "mirror"],
}
_ATTRIBUTES = [
    "water resistant", "hand made", "easy clean", "light weight", "heavy duty", "recycled material",
    "long lasting", "space saving", "travel size", "gift boxed", "fade proof", "low maintenance",
]  # fmt: skip
COLOURS = ["black", "white", "green", "blue", "orange", "purple", "grey", "yellow"]
_SIZES = ["small", "medium", "large", "compact", "tall"]
_WORDS = list(map("".join, product("bdfgklmnprtvz", "aiou", "bdklmnrtz", "aiou", "klmnr")))


def item(seed: int, number: int, difficulty: int) -> dict[str, Any]:
    """Generate the product with this number, and an instruction that asks for it.

    Difficulty 1 has no options and one wanted attribute. Each further level adds one of each.
    """
    rng = random.Random(seed << 32 | number)
    department = rng.choice(list(_KINDS))
    kind, attributes = rng.choice(_KINDS[department]), rng.sample(_ATTRIBUTES, 3)
    options = {"Color": rng.sample(COLOURS, 3), "Size": rng.sample(_SIZES, 2)}
    filler = " ".join(rng.choices(_WORDS, k=60))
    return {
        "asin": f"G{number:09}",
        "name": f"{rng.choice(_WORDS)} {attributes[0]} {kind}".title(),
        "full_description": f"This {kind} is {' and '.join(attributes)}. {filler}",
        "small_description": [f"{attribute.capitalize()}." for attribute in attributes],
        "pricing": f"${rng.uniform(5, 200):.2f}",
        "customization_options": {
            name: [{"value": value} for value in values]
            for name, values in list(options.items())[: difficulty - 1]
        },
        "query": kind,
        "product_category": f"{department} \u203a {kind}",
        "attributes": attributes,
        "instruction": f"Find me a {kind} that is {' and '.join(attributes[:difficulty])}",
        "instruction_attributes": attributes[:difficulty],
    }
