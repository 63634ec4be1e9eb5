"""The trie of continuations, and the protocol for running a network over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import torch


class Node:
    """A token in the trie. The path from the root to a node is one continuation of the prompt."""

    __slots__ = ("ancestry", "children", "depth", "parent", "slot", "token")

    def __init__(self, token: int = -1, parent: Node | None = None) -> None:
        self.token = token
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[int, Node] = {}
        self.slot: int | None = None
        """The cache slot of this token's keys and values, counted from the end of the prompt."""
        self.ancestry = 0
        """A bit mask of the slots that this token attends to: its own and its ancestors'."""

    def child(self, token: int) -> Node:
        """Return the child for a token, and create the child if it is new."""
        if token not in self.children:
            self.children[token] = Node(token, self)
        return self.children[token]

    def descend(self, tokens: Sequence[int]) -> Node:
        """Return the node that these tokens lead to from this node."""
        node = self
        for token in tokens:
            node = node.child(token)
        return node

    def lineage(self) -> list[Node]:
        """Return the path from the root to this node, without the root."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Runner(Protocol):
    """Computes a network's logits at nodes of the trie, and owns the network's cache."""

    def start(self, prompt: list[int]) -> Node:
        """Read a prompt, and return the node of its last token."""

    def width(self, nodes: Sequence[Node]) -> int:
        """Return how many of the nodes one pass can take. The deepest nodes come first."""

    def logits(self, nodes: Sequence[Node]) -> torch.Tensor:
        """Return one row for each node: the logits of the token that follows the node."""

    def clear(self) -> None:
        """Drop everything that is cached."""
