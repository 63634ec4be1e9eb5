"""Generating kitchen games, on ALFWorld's own domain and grammar."""

from __future__ import annotations

import random
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_SURFACES = ["CounterTop", "DiningTable", "Shelf", "SideTable"]
_CLOSED = ["Cabinet", "Drawer"]
_THINGS = ["Apple", "Egg", "Mug", "Potato", "Tomato", "Plate", "Cup", "Bread"]
_TREATMENTS = {
    "heat": ("Microwave", "isHot"),
    "cool": ("Fridge", "isCool"),
    "clean": ("SinkBasin", "isClean"),
}


def generate(rng: random.Random, difficulty: int) -> tuple[dict[str, Any], list[str]]:
    """Return a game, and the commands that win it.

    Level 1 moves a thing between two places. Level 2 has more places to search. At level 3 the
    thing must also be heated, cooled or cleaned.
    """
    places = rng.sample(_SURFACES, 2) if difficulty == 1 else [*_SURFACES, *_CLOSED]
    source, target = rng.sample(places, 2)
    wanted, *others = rng.sample(_THINGS, 2 * difficulty)
    homes = {wanted: source} | {thing: rng.choice(places) for thing in others}
    thing, goal = f"{wanted.lower()} 1", ""

    def visit(place: str) -> list[str]:
        return [
            f"go to {place.lower()} 1",
            *([f"open {place.lower()} 1"] if place in _CLOSED else []),
        ]

    commands = [*visit(source), f"take {thing} from {source.lower()} 1"]
    task = f"put some {wanted.lower()} {'in' if target in _CLOSED else 'on'} {target.lower()}"
    if difficulty == 3:
        verb = rng.choice(list(_TREATMENTS))
        appliance, state = _TREATMENTS[verb]
        places += [name for name, _ in _TREATMENTS.values()]
        commands += [*visit(appliance), f"{verb} {thing} with {appliance.lower()} 1"]
        task, goal = f"{verb} some {wanted.lower()} and put it in {target.lower()}", f"({state} ?o)"
    commands += [*visit(target), f"put {thing} in/on {target.lower()} 1"]
    goal += f"(objectType ?o {wanted}Type) (receptacleType ?r {target}Type) (inReceptacle ?o ?r)"
    spec = find_spec("alfworld")
    assert spec
    logic = Path(str(spec.origin)).with_name("data")
    game = {
        "pddl_domain": (logic / "alfred.pddl").read_text(),
        "grammar": (logic / "alfred.twl2").read_text().replace("UNKNOWN GOAL", task),
        "pddl_problem": _problem(places, homes, goal),
    }
    return game, commands


def _problem(places: list[str], homes: dict[str, str], goal: str) -> str:
    def id(name: str) -> str:
        return "Sink_bar_0_bar_SinkBasin" if name == "SinkBasin" else f"{name}_bar_0"

    objects, facts = (
        ["agent1 - agent", "loc_bar_start - location"],
        ["atLocation agent1 loc_bar_start"],
    )
    for number, place in enumerate(places):
        objects += [
            f"{id(place)} - receptacle",
            f"{place}Type - rtype",
            f"loc_bar_{number} - location",
        ]
        facts += [
            f"receptacleType {id(place)} {place}Type",
            f"receptacleAtLocation {id(place)} loc_bar_{number}",
        ]
        facts += [f"canContain {place}Type {thing}Type" for thing in homes]
        facts += [f"openable {id(place)}"] * (place in _CLOSED)
    for thing, home in homes.items():
        objects += [f"{id(thing)} - object", f"{thing}Type - otype"]
        facts += [f"objectType {id(thing)} {thing}Type", f"inReceptacle {id(thing)} {id(home)}"]
        facts += [
            f"{able} {id(thing)}" for able in ("pickupable", "heatable", "coolable", "cleanable")
        ]
    return (
        f"(define (problem kitchen) (:domain alfred) (:objects {' '.join(objects)}) "
        f"(:init {' '.join(f'({fact})' for fact in facts)}) "
        f"(:goal (and (exists (?r - receptacle) (exists (?o - object) (and {goal}))))))"
    )
