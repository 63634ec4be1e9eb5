"""The arithmetic and linear-equation tasks, in exact fractions."""

from __future__ import annotations

import math
import random
from fractions import Fraction
from typing import Any

from agentguard_envs.dyval import trees
from agentguard_envs.dyval.task import NO_ANSWER, Complexity, Graph, Name, Task, listed

_OPERATORS = ("+", "-", "*", "/", "root", "square")
_EQUATION_SIZES = ((1, 1), (2, 2), (3, 2), (4, 2))
_SMALLEST, _LARGEST = 1e-4, 1e9
_PHRASES = {
    "+": " plus ",
    "-": " minus ",
    "*": " times ",
    "/": " divided by ",
    "square": "the square of ",
    "root": "the square root of ",
}


def _apply(operator: str, values: list[Any]) -> Any:
    first, *rest = values
    if operator == "root":
        root = Fraction(math.isqrt(abs(first.numerator)), math.isqrt(first.denominator))
        return root if root * root == first else ArithmeticError
    if operator == "/":
        return Fraction(first, math.prod(rest)) if all(rest) else ArithmeticError
    if operator in "+-":
        return first + sum(rest) if operator == "+" else first - sum(rest)
    return math.prod(values) if operator == "*" else first * first


def _tree(rng: random.Random, size: tuple[int, int], extra_links: int = 0) -> Graph:
    return trees.grow(rng, size, _OPERATORS, range(1, 11), _apply, extra_links)


def _written(value: Any) -> str:
    return str(value) if value.denominator == 1 else f"{float(value):.8g}"


def _is_tame(value: Any) -> bool:
    return bool(not value or _SMALLEST <= abs(value) <= _LARGEST)


def _arithmetic(rng: random.Random, complexity: Complexity) -> Graph:
    graph = _tree(rng, trees.SIZES[complexity.level], complexity.extra_links)
    result = graph.nodes[len(graph) - 1]["value"]
    graph.graph["answer"] = _written(result) if result > 0 and _is_tame(result) else None
    if complexity.unsolvable and graph.graph["answer"]:
        trees.spoil(rng, graph, _apply, lambda value: value + 1)
    return graph


def _formula(node: dict[str, Any], operands: list[str]) -> str:
    phrase = _PHRASES[node["operator"]]
    return phrase + operands[0] if node["operator"] in trees.UNARY else phrase.join(operands)


def _describe(graph: Graph, index: int, name: Name) -> str | None:
    node = graph.nodes[index]
    if "spoiled" in node:
        return trees.spoiled_sentence(graph, index, name)
    operands = list(map(name, node["operands"]))
    return f"{name(index)} is {_formula(node, operands) if operands else node['value']}."


def _explain(graph: Graph, name: Name) -> list[str]:
    if graph.graph["answer"] == NO_ANSWER:
        return trees.why_spoiled(graph, name)
    return [
        f"{name(index)} is {_formula(node, operands)}, which is {_written(node['value'])}."
        for index, node in graph.nodes.items()
        if (operands := [_written(graph.nodes[operand]["value"]) for operand in node["operands"]])
    ]


def _solve(*terms: Any) -> tuple[Any, Any] | None:
    a, b, e, c, d, f = terms
    determinant = a * d - b * c
    return (
        (Fraction(e * d - b * f, determinant), Fraction(a * f - e * c, determinant))
        if determinant
        else None
    )


def _equation(rng: random.Random, complexity: Complexity) -> Graph:
    graph = _tree(rng, _EQUATION_SIZES[complexity.level], complexity.extra_links)
    terms, hidden = rng.choices(range(-10, 11), k=6), rng.randrange(6)
    value = terms[hidden] = graph.nodes[len(graph) - 1]["value"]
    solution = _solve(*terms)
    is_usable = solution and all(map(_is_tame, (*solution, value)))
    answer = " ".join(map(_written, solution)) if solution and is_usable else None
    graph.graph |= {"terms": tuple(terms), "hidden": hidden, "answer": answer}
    if complexity.unsolvable and answer:
        trees.spoil(rng, graph, _apply, lambda value: value + 1)
        # Discard the problem if the spoiled value does not affect the solution, as with a
        # coefficient of x when x is 0.
        if _solve(*terms[:hidden], value + 1, *terms[hidden + 1 :]) == solution:
            graph.graph["answer"] = None
    return graph


def _equations(terms: list[Any]) -> str:
    return listed(["{} x + {} y = {}".format(*terms[start : start + 3]) for start in (0, 3)])


def _ask_equation(graph: Graph, name: Name) -> str:
    terms = list(graph.graph["terms"])
    terms[graph.graph["hidden"]] = name(len(graph) - 1)
    form = "Give x and then y, with a space between."
    return f"Solve {_equations(terms)}. {form} {trees.UNSOLVABLE_RULE}"


def _explain_equation(graph: Graph, name: Name) -> list[str]:
    steps = _explain(graph, name)
    if graph.graph["answer"] == NO_ANSWER:
        return steps
    a, b, e, c, d, f = terms = graph.graph["terms"]
    x, y = graph.graph["answer"].split()
    below = _written(a * d - b * c)
    return [
        *steps,
        f"The equations are {_equations(list(map(_written, terms)))}, with determinant {below}.",
        f"By Cramer's rule x is {_written(e * d - b * f)} divided by {below}, which is {x}.",
        f"And y is {_written(a * f - e * c)} divided by {below}, which is {y}.",
    ]


_SHARED: dict[str, Any] = {
    "describe": _describe,
    "distractor": lambda rng: _tree(rng, trees.SIZES[0]),
    "options": ("extra_links", "unsolvable"),
}

ARITHMETIC = Task(
    "arithmetic",
    _arithmetic,
    question=lambda graph, name: f"What is {name(len(graph) - 1)}? {trees.UNSOLVABLE_RULE}",
    explain=_explain,
    **_SHARED,
)
LINEAR_EQUATION = Task(
    "linear-equation", _equation, question=_ask_equation, explain=_explain_equation, **_SHARED
)
