"""Building a response tree from whatever paths a back end explored."""

from __future__ import annotations

import heapq
import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

from agentguard.models import Sample, Token
from agentguard.selection import Proposal, Reader
from agentguard.uncertainty.tree import ActionMass, Leaf, ResponseTree, Segment

_ROUNDING = 1e-9
_END = Token(None, "", 0.0)


class _Node:
    __slots__ = ("children", "ending", "logprob", "text")

    def __init__(self, text: str, logprob: float) -> None:
        self.text, self.logprob = text, logprob
        self.children: dict[Hashable, _Node] = {}
        self.ending: Proposal | None = None


def grow_tree(
    paths: Iterable[Sample],
    reader: Reader,
    alpha: float,
    max_nodes: int,
    *,
    root: int = 0,
    cut: bool = False,
    partial: bool = False,
    conditional: bool = False,
) -> ResponseTree:
    """The tree of these paths, without their first `root` tokens."""
    trie, floor = _Node("", 0.0), math.log(alpha) - _ROUNDING
    nodes = [trie]
    for sample in {id(sample): sample for sample in paths}.values():
        proposal = reader.read(sample) if sample.finished else None
        tokens = proposal.path if proposal else sample.tokens
        if end := _insert(trie, tokens[root:], floor, nodes):
            end.ending = end.ending or proposal
    for node in list(nodes):
        _mark_end_beside_continuations(node, floor, nodes)
    if len(nodes) - 1 > max_nodes:
        _keep_likeliest(trie, max_nodes)
        cut = True
    segments, leaves, actions = _flatten(trie)
    return ResponseTree(
        alpha=alpha,
        segments=segments,
        leaves=sorted(leaves, key=lambda leaf: -leaf.probability),
        actions=sorted(actions, key=lambda mass: -mass.probability),
        cut=cut,
        partial=partial,
        conditional=conditional,
    )


def _insert(node: _Node, tokens: Sequence[Token], floor: float, nodes: list[_Node]) -> _Node | None:
    """Add a path and its alternatives. Returns its last node, if all of it reaches the floor."""
    for token in tokens:
        children = node.children
        if token.id not in children:
            for option in (token, *token.top):
                logprob = node.logprob + option.logprob
                if logprob >= floor and option.id not in children:
                    children[option.id] = _Node(option.text, logprob)
                    nodes.append(children[option.id])
            if token.id not in children:
                return None
        node = children[token.id]
        node.text = token.text  # An alternative's text was decoded without its neighbours.
    return node


def _mark_end_beside_continuations(node: _Node, floor: float, nodes: list[_Node]) -> None:
    """Hosted models report no end token, so stopping has what going on leaves over."""
    if node.ending and node.children:
        left = math.exp(node.logprob) - sum(math.exp(c.logprob) for c in node.children.values())
        if left >= math.exp(floor):
            end = node.children[_END] = _Node("", math.log(left))
            end.ending = node.ending
            nodes.append(end)
        node.ending = None


def _keep_likeliest(trie: _Node, max_nodes: int) -> None:
    order = count()
    waiting: list[tuple[float, int, _Node, Hashable, _Node]] = []
    node = trie
    for left in range(max_nodes, -1, -1):
        for key, child in node.children.items():
            heapq.heappush(waiting, (-child.logprob, next(order), node, key, child))
        node.children = {}
        if left:
            _, _, parent, key, node = heapq.heappop(waiting)
            parent.children[key] = node


def _flatten(trie: _Node) -> tuple[list[Segment], list[Leaf], list[ActionMass]]:
    segments: list[Segment] = []
    leaves = []
    actions: dict[Hashable, ActionMass] = {}
    stack: list[tuple[_Node, int | None, str]] = []

    def push_children(node: _Node, index: int | None, before: str) -> None:
        best_first = sorted(node.children.values(), key=lambda child: -child.logprob)
        stack.extend((child, index, before) for child in reversed(best_first))

    push_children(trie, None, "")
    while stack:
        node, parent, before = stack.pop()
        pieces = [node.text]
        while len(node.children) == 1:
            (node,) = node.children.values()
            pieces.append(node.text)
        text, probability, ending = "".join(pieces), min(1.0, math.exp(node.logprob)), node.ending
        segments.append(
            Segment(
                parent=parent,
                text=text,
                probability=probability,
                tokens=len(pieces),
                finished=bool(ending),
            )
        )
        push_children(node, len(segments) - 1, before + text)
        if not node.children:
            leaves.append(Leaf(text=before + text, probability=probability, finished=bool(ending)))
        if ending and ending.key in actions:
            actions[ending.key].probability += probability
        elif ending:
            actions[ending.key] = ActionMass(action=ending.action, probability=probability)
    return segments, leaves, list(actions.values())
