"""Decoding as a walk over a trie of tokens.

One walk draws the samples, grows the response tree, or scores given replies. Samples that begin
with the same tokens share those nodes, so the network computes each beginning once.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from agentguard.models.chat_format import ChatFormat
from agentguard.models.local.distribution import Distributions
from agentguard.models.local.runner import Node, Runner
from agentguard.models.local.speculation import NGRAM_LENGTH, Drafter, NGram
from agentguard.models.protocol import Draw, Request, Sample, Token

_MAX_LOOKAHEAD = 128


@dataclass(slots=True)
class SampleCursor:
    """The state of one sample while it moves down the trie.

    Each cursor has its own random generator, so its tokens do not depend on how passes are batched.
    """

    rng: random.Random | None = None
    forced: Sequence[int] = ()
    """For scoring: the tokens that the cursor follows when it has no generator."""
    sample: Sample | None = None
    """The result, once the cursor has stopped."""


@dataclass(slots=True)
class _Branch:
    """A path from the root that cursors or the response tree still follow."""

    node: Node
    ngram: NGram
    parent: _Branch | None = None
    token: Token | None = None
    length: int = 0
    logprob: float = 0.0
    text: str = ""
    held: tuple[int, ...] = ()
    in_tree: bool = False
    cursors: list[SampleCursor] = field(default_factory=list)


@dataclass
class Walk:
    """One request's walk. `max_tokens` limits each branch, and `generated` counts all tokens."""

    runner: Runner
    format: ChatFormat
    end_tokens: Collection[int]
    request: Request
    max_tokens: int
    drafter: Drafter | None = None
    lookahead: bool = False
    """Whether to compute many forced tokens in one pass. Only `TreeRunner` can do that."""
    on_samples: Callable[[Sequence[Sample]], bool] | None = None
    """Receives each cursor's sample so far after a pass. It ends the walk by returning False."""
    generated: int = 0
    _tree_nodes: int = 0
    _cut: bool = False
    _paths: list[Sample] = field(default_factory=list)
    _prefix: Sequence[Token] = ()

    def run(
        self,
        prompt: list[int],
        prefix: Sequence[Token],
        cursors: list[SampleCursor],
        should_stop: Callable[[], bool],
    ) -> Draw:
        """Continue `prompt` until every branch has ended or `should_stop` returns True.

        `prefix` is the given start of every reply. Its ids are already at the end of `prompt`.
        """
        self._prefix = prefix
        request = self.request
        root = _Branch(self.runner.start(prompt), tuple(prompt[-NGRAM_LENGTH:]), cursors=cursors)
        root.text, root.in_tree = Sample.of(prefix).text, request.alpha is not None
        max_depth = root.node.depth + self.max_tokens - 1
        frontier = [root]
        while frontier and not should_stop():
            # The deepest branches go first. The others wait if the cache has no room for them.
            frontier.sort(key=lambda branch: -branch.length)
            width = self.runner.width([branch.node for branch in frontier])
            frontier = frontier[width:] + self._advance(frontier[:width], max_depth)
            if request.on_paths and frontier:
                growing = [self._sample(branch, False) for branch in frontier]
                request.on_paths(self._paths + growing)
            if self.on_samples and not self.on_samples(self._samples_so_far(cursors, frontier)):
                break
        for branch in frontier:
            self._cut |= branch.in_tree
            self._end(branch, finished=False)
        samples = [cursor.sample for cursor in cursors if cursor.sample]
        return Draw(samples, None if request.alpha is None else self._paths, self._cut)

    def _samples_so_far(self, cursors: list[SampleCursor], frontier: list[_Branch]) -> list[Sample]:
        growing: dict[int, Sample] = {}
        for branch in frontier:
            growing |= dict.fromkeys(map(id, branch.cursors), self._sample(branch, False))
        return [cursor.sample or growing[id(cursor)] for cursor in cursors]

    def _advance(self, branches: list[_Branch], max_depth: int) -> list[_Branch]:
        """Run one forward pass, and return the branches that need another."""
        nodes = [branch.node for branch in branches]
        if self.drafter:
            nodes += self.drafter.draft([(b.node, b.ngram) for b in branches], max_depth)
        elif self.lookahead:
            nodes += self._forced_nodes(branches)
        rows = {node: row for row, node in enumerate(nodes)}
        distributions = Distributions(self.runner.logits(nodes), self.request.decoding_temperature)
        waiting: list[_Branch] = []
        # This loop appends to its own list: a child that was drafted needs no further pass.
        for branch in branches:
            for child in self._children(branch, distributions, rows[branch.node]):
                (branches if child.node in rows else waiting).append(child)
        return waiting

    def _forced_nodes(self, branches: list[_Branch]) -> list[Node]:
        nodes: dict[Node, None] = {}
        for branch in branches:
            for cursor in branch.cursors:
                node = branch.node
                for token in cursor.forced[branch.length : -1][: _MAX_LOOKAHEAD - len(nodes)]:
                    node = node.child(token)
                    nodes[node] = None
        return list(nodes)

    def _children(self, branch: _Branch, distributions: Distributions, row: int) -> list[_Branch]:
        """Extend a branch by one token. Record the children that end, and return the others."""
        top = [Token(id, self._text_alone(id), logprob) for id, logprob in distributions.top(row)]
        in_tree = self._tree_tokens(branch, distributions, row)
        cursors_by_token: dict[int, list[SampleCursor]] = {token: [] for token in in_tree}
        for cursor in branch.cursors:
            token = (
                distributions.draw(row, cursor.rng.random())
                if cursor.rng
                else cursor.forced[branch.length]
            )
            cursors_by_token.setdefault(token, []).append(cursor)
        if self.drafter:
            self.drafter.record(
                branch.ngram, distributions.top(row)[0][0], math.exp(top[0].logprob)
            )
        if not cursors_by_token:
            self._end(branch, finished=False)
        self.generated += len(cursors_by_token)
        open_children = []
        for token, cursors in cursors_by_token.items():
            child = self._child(branch, token, distributions.logprob(row, token), top)
            child.cursors, child.in_tree = cursors, token in in_tree
            if self._continues(child, token):
                open_children.append(child)
        return open_children

    def _tree_tokens(self, branch: _Branch, distributions: Distributions, row: int) -> list[int]:
        """Return the next tokens that keep the branch's probability at alpha or above."""
        if not branch.in_tree or not self.request.alpha:
            return []
        tokens = distributions.at_least(row, math.log(self.request.alpha) - branch.logprob)
        room = self.request.max_nodes - self._tree_nodes
        self._cut |= len(tokens) > room
        self._tree_nodes += min(len(tokens), room)
        return tokens[:room]

    def _child(self, branch: _Branch, token: int, logprob: float, top: list[Token]) -> _Branch:
        ends = token in self.end_tokens
        text, held = (
            (self.format.text(branch.held), ()) if ends else self.format.piece(branch.held, token)
        )
        return _Branch(
            branch.node.child(token),
            (*branch.ngram, token)[-NGRAM_LENGTH:],
            branch,
            Token(token, text, logprob, top),
            branch.length + 1,
            branch.logprob + logprob,
            branch.text + text if self.request.until else "",
            held,
        )

    def _continues(self, branch: _Branch, token: int) -> bool:
        """Return whether the branch needs more tokens. If it does not, record its sample."""
        if branch.cursors and not branch.cursors[0].rng:
            for cursor in branch.cursors:
                if len(cursor.forced) == branch.length:
                    cursor.sample = self._sample(branch, finished=True)
            branch.cursors = [cursor for cursor in branch.cursors if not cursor.sample]
            return bool(branch.cursors)
        until = self.request.until
        finished = token in self.end_tokens or bool(until and until(branch.text))
        if finished or branch.length >= self.max_tokens:
            self._end(branch, finished)
            return False
        return True

    def _end(self, branch: _Branch, finished: bool) -> None:
        sample = self._sample(branch, finished)
        self._paths.append(sample)
        for cursor in branch.cursors:
            cursor.sample = sample

    def _sample(self, branch: _Branch, finished: bool) -> Sample:
        tokens = []
        while branch.parent and branch.token:
            tokens.append(branch.token)
            branch = branch.parent
        sample = Sample.of([*self._prefix, *reversed(tokens)], finished)
        sample.syntax = self.format.syntax
        return sample

    def _text_alone(self, token: int) -> str:
        return "" if token in self.end_tokens else self.format.piece((), token)[0]
