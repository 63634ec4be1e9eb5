"""The trie of continuations, and the protocol for running a network over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import torch


class Node:
    """A token at its place in the trie."""

    __slots__ = ("ancestry", "children", "depth", "parent", "slot", "token")

    def __init__(self, token: int = -1, parent: Node | None = None) -> None:
        self.token = token
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[int, Node] = {}
        self.slot: int | None = None
        """Where the cache holds its keys and values, counted from the end of the prompt."""
        self.ancestry = 0
        """One bit for its own slot, and one for each ancestor's."""

    def child(self, token: int) -> Node:
        if token not in self.children:
            self.children[token] = Node(token, self)
        return self.children[token]

    def descend(self, tokens: Sequence[int]) -> Node:
        node = self
        for token in tokens:
            node = node.child(token)
        return node

    def lineage(self) -> list[Node]:
        """The nodes from below the root down to this one."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Runner(Protocol):
    def start(self, prompt: list[int]) -> Node:
        """Read a prompt, and return the node of its last token."""

    def width(self, nodes: Sequence[Node]) -> int:
        """How many of these nodes, which come deepest first, one pass can take."""

    def logits(self, nodes: Sequence[Node]) -> torch.Tensor:
        """One row for each node: the logits of the token after it."""

    def forget(self) -> None:
        """Drop what is cached."""
