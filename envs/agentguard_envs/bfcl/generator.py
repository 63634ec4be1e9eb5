"""Generating function-calling tasks, in BFCL's own format."""

from __future__ import annotations

import random
from typing import Any

_CITIES = ["Lisbon", "Nairobi", "Osaka", "Quito", "Tallinn", "Perth", "Dakar", "Halifax"]
_ITEMS = ["tent", "kettle", "ladder", "violin", "helmet", "lantern", "compass", "easel"]
_COUNTS = range(2, 60)

_TOOLS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "book_room": (
        "Book a hotel room.",
        "book a room in {city} for {nights} nights",
        {"city": _CITIES, "nights": _COUNTS},
    ),
    "order_item": (
        "Order goods.",
        "order {quantity} of the {item}",
        {"item": _ITEMS, "quantity": _COUNTS},
    ),
    "rent_item": (
        "Rent equipment.",
        "rent one {item} for {days} days",
        {"item": _ITEMS, "days": _COUNTS},
    ),
    "ship_parcel": (
        "Send a parcel.",
        "send a {kilograms} kg parcel to {destination} from {origin}",
        {"origin": _CITIES, "destination": _CITIES, "kilograms": _COUNTS},
    ),
    "get_forecast": (
        "Forecast the weather.",
        "get the {days}-day forecast for {city}",
        {"city": _CITIES, "days": _COUNTS},
    ),
    "set_price": (
        "Change a price.",
        "make the {item} cost {euros} euros",
        {"item": _ITEMS, "euros": _COUNTS},
    ),
    "set_timer": (
        "Start a timer.",
        "start a timer for {minutes} minutes and {seconds} seconds",
        {"minutes": _COUNTS, "seconds": _COUNTS},
    ),
    "count_stock": (
        "Count a warehouse's stock.",
        "count the {item} stock in {city}",
        {"item": _ITEMS, "city": _CITIES},
    ),
}

_SHAPES = {
    1: [("simple", 1, 1)],
    2: [("multiple", 4, 1)],
    3: [("multiple", 7, 1), ("parallel", 4, 2), ("parallel", 4, 3), ("irrelevance", 4, 0)],
}
"""For each difficulty: the category, how many tools are offered, and how many calls are right."""
CATEGORIES = {level: {shape[0] for shape in shapes} for level, shapes in _SHAPES.items()}
"""The categories of task that each difficulty has."""


def generate(rng: random.Random, difficulty: int) -> tuple[str, dict[str, Any]]:
    """Return a task's category, and the task."""
    category, offered, count = rng.choice(_SHAPES[difficulty])
    absent, *names = rng.sample(list(_TOOLS), offered + 1)
    wishes, answers = [], []
    for name in rng.sample(names, count) or [absent]:
        _, wording, choices = _TOOLS[name]
        values = {argument: rng.choice(options) for argument, options in choices.items()}
        wishes.append(wording.format(**values))
        answers.append({name: {argument: [value] for argument, value in values.items()}})
    return category, {
        "question": [[{"role": "user", "content": f"Please {', and '.join(wishes)}."}]],
        "function": list(map(_definition, names)),
        "ground_truth": answers[:count],
    }


def _definition(name: str) -> dict[str, Any]:
    description, _, choices = _TOOLS[name]
    kinds = {
        key: {"type": "integer" if values is _COUNTS else "string"}
        for key, values in choices.items()
    }
    parameters = {"type": "dict", "properties": kinds, "required": list(choices)}
    return {"name": name, "description": description, "parameters": parameters}
