"""An independent solver: it reads a problem's text, and shares no code with the generator."""

import math
import re
from itertools import product

import numpy as np

NAME = r"[b-z]{3}"


class Unsolvable(Exception):
    pass


def evaluate(lines, name, above=()):
    meaning = dict(re.findall(rf"^({NAME}) is (.*)\.$", "\n".join(lines), re.MULTILINE)).get(name)
    if meaning is None or name in above:
        raise Unsolvable
    words = {
        "the same as": "",
        "the square root of": "root@",
        "the square of": "square@",
        "plus": "+",
        "minus": "-",
        "times": "*",
        "divided by": "/",
    }
    for phrase, symbol in words.items():
        meaning = meaning.replace(phrase, symbol)
    operator, _, formula = meaning.rpartition("@")
    names = set(re.findall(rf"\b{NAME}\b", formula)) - {"not"}
    value = eval(formula, {other: evaluate(lines, other, (*above, name)) for other in names})
    return {"root": math.sqrt, "square": lambda x: x * x, "": lambda x: x}[operator](value)


def computed(lines, question):
    return str(evaluate(lines, re.search(rf"(?:What is|Is) ({NAME})", question)[1]))


def equation(lines, question):
    rows = re.findall(r"(\S+) x \+ (\S+) y = (-?\w+)", question)
    table = np.array(
        [[evaluate(lines, t) if t.isalpha() else int(t) for t in row] for row in rows], float
    )
    return " ".join(map(str, np.linalg.solve(table[:, :2], table[:, 2]).round(11)))


def entailed(lines, question):
    """By trying every assignment of the names connected to the one asked for."""
    text = "\n".join([*lines, question])
    claims = [f"(not ({p}) or {c})" for p, c in re.findall(rf"If \((.*)\), then ({NAME})", text)]
    claims += [f"({n} is {v})" for n, v in re.findall(rf"({NAME}) is (True|False)", text)]
    asked = re.search(rf"What is ({NAME})", question)[1]
    groups = {claim: set(re.findall(rf"\b{NAME}\b", claim)) - {"not"} for claim in claims}
    names = {asked}
    for _ in claims:
        names = names.union(*(group for group in groups.values() if group & names))
    formula = " and ".join(claim for claim, group in groups.items() if group & names)
    holds = eval(f"lambda {asked}, {', '.join(names - {asked})}: {formula}")
    possible = {v[0] for v in product((True, False), repeat=len(names)) if holds(*v)}
    return str(possible.pop()) if len(possible) == 1 else "N/A"


def walked(lines, question):
    links = {line[:3]: re.findall(rf"\b{NAME}\b", line.partition("leads")[2]) for line in lines}
    worth = {line[:3]: int(re.search(r"\d+|$", line)[0] or 0) for line in lines}
    start, end = re.search(rf"from ({NAME}) to ({NAME})", question).groups()

    def sums(node):
        onward = [0] if node == end else [total for target in links[node] for total in sums(target)]
        return [worth[node] + total for total in onward]

    return (
        str(bool(sums(start)))
        if question.startswith("Is")
        else str(max(sums(start), default="N/A"))
    )


def solve(text):
    *lines, question = text.split("\n")
    solvers = {"Solve": equation, "path": walked, "deduced": entailed, "": computed}
    try:
        return next(solver for word, solver in solvers.items() if word in question)(lines, question)
    except Unsolvable:
        return "N/A"
