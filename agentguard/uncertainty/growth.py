"""Building a response tree from the paths that a back end explored."""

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
    """Merge paths into a tree of the continuations whose probability is at least `alpha`.

    The tree keeps the `max_nodes` likeliest tokens. It starts after the first `root` tokens, which
    all the paths must share. `cut`, `partial` and `conditional` are copied into the tree.
    """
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
    """Add a path and its tokens' alternatives, as far as their log-probability reaches `floor`.

    Returns the path's last node, or None if the path fell below the floor.
    """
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
        node.text = token.text  # Better than an alternative's text, which was decoded alone.
    return node


def _mark_end_beside_continuations(node: _Node, floor: float, nodes: list[_Node]) -> None:
    """Add an end node where one path stops and others go on.

    Hosted models report no end token, so the end gets the probability that the children leave.
    """
    if node.ending and node.children:
        left = math.exp(node.logprob) - sum(math.exp(c.logprob) for c in node.children.values())
        if left >= math.exp(floor):
            end = node.children[_END] = _Node("", math.log(left))
            end.ending = node.ending
            nodes.append(end)
        node.ending = None


def _keep_likeliest(trie: _Node, max_nodes: int) -> None:
    """Prune the trie to its `max_nodes` likeliest nodes."""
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
    """Join each run of nodes without a fork into a segment, and collect leaves and actions."""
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
