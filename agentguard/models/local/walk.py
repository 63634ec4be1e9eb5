"""One walk over the trie serves the samples, the response tree and the scoring of given replies."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from agentguard.models.chat_format import ChatFormat
from agentguard.models.local.distribution import Distributions
from agentguard.models.local.runner import Node, Runner
from agentguard.models.local.speculation import CONTEXT, Context, Guesser
from agentguard.models.protocol import Draw, Request, Sample, Token

_MAX_SCORED_AHEAD = 128


@dataclass(slots=True)
class SampleCursor:
    """One sample on its way down the trie. Its own generator makes it independent of batching."""

    rng: random.Random | None = None
    route: Sequence[int] = ()
    """The tokens to follow instead of drawing any."""
    sample: Sample | None = None


@dataclass(slots=True)
class _Branch:
    node: Node
    context: Context
    parent: _Branch | None = None
    token: Token | None = None
    length: int = 0
    logprob: float = 0.0
    text: str = ""
    held: tuple[int, ...] = ()
    in_tree: bool = False
    riders: list[SampleCursor] = field(default_factory=list)


@dataclass
class Walk:
    runner: Runner
    format: ChatFormat
    end_tokens: Collection[int]
    request: Request
    max_tokens: int
    guesser: Guesser | None = None
    ahead: bool = False
    """Whether the runner can take a node and its descendants in one pass."""
    generated: int = 0
    _tree_nodes: int = 0
    _cut: bool = False
    _paths: list[Sample] = field(default_factory=list)
    _prefix: Sequence[Token] = ()

    def run(
        self,
        prompt: list[int],
        prefix: Sequence[Token],
        riders: list[SampleCursor],
        should_stop: Callable[[], bool],
    ) -> Draw:
        """Continue `prompt`, whose last tokens are the reply's given `prefix`."""
        self._prefix = prefix
        request = self.request
        root = _Branch(self.runner.start(prompt), tuple(prompt[-CONTEXT:]), riders=riders)
        root.text, root.in_tree = Sample.of(prefix).text, request.alpha is not None
        max_depth = root.node.depth + self.max_tokens - 1
        frontier = [root]
        while frontier and not should_stop():
            # Deepest first: branches that do not fit wait until the others have ended.
            frontier.sort(key=lambda branch: -branch.length)
            width = self.runner.width([branch.node for branch in frontier])
            frontier = frontier[width:] + self._advance(frontier[:width], max_depth)
            if request.on_paths and frontier:
                growing = [self._sample(branch, False) for branch in frontier]
                request.on_paths(self._paths + growing)
        for branch in frontier:
            self._cut |= branch.in_tree
            self._end(branch, finished=False)
        samples = [rider.sample for rider in riders if rider.sample]
        return Draw(samples, None if request.alpha is None else self._paths, self._cut)

    def _advance(self, branches: list[_Branch], max_depth: int) -> list[_Branch]:
        """One forward pass. Returns the branches that need another."""
        nodes = [branch.node for branch in branches]
        if self.guesser:
            nodes += self.guesser.ahead([(b.node, b.context) for b in branches], max_depth)
        elif self.ahead:
            nodes += self._routes_ahead(branches)
        rows = {node: row for row, node in enumerate(nodes)}
        after = Distributions(self.runner.logits(nodes), self.request.decoding_temperature)
        waiting: list[_Branch] = []
        # The list grows while it is read: a child that was computed ahead moves on at once.
        for branch in branches:
            for child in self._children(branch, after, rows[branch.node]):
                (branches if child.node in rows else waiting).append(child)
        return waiting

    def _routes_ahead(self, branches: list[_Branch]) -> list[Node]:
        nodes: dict[Node, None] = {}
        for branch in branches:
            for rider in branch.riders:
                node = branch.node
                for token in rider.route[branch.length : -1][: _MAX_SCORED_AHEAD - len(nodes)]:
                    node = node.child(token)
                    nodes[node] = None
        return list(nodes)

    def _children(self, branch: _Branch, after: Distributions, row: int) -> list[_Branch]:
        """The branch's children that go on. Those that end here are recorded."""
        top = [Token(id, self._text_alone(id), logprob) for id, logprob in after.top(row)]
        in_tree = self._tree_tokens(branch, after, row)
        riding: dict[int, list[SampleCursor]] = {token: [] for token in in_tree}
        for rider in branch.riders:
            token = after.draw(row, rider.rng.random()) if rider.rng else rider.route[branch.length]
            riding.setdefault(token, []).append(rider)
        if self.guesser:
            self.guesser.learn(branch.context, after.top(row)[0][0], math.exp(top[0].logprob))
        if not riding:
            self._end(branch, finished=False)
        self.generated += len(riding)
        open_children = []
        for token, riders in riding.items():
            child = self._child(branch, token, after.logprob(row, token), top)
            child.riders, child.in_tree = riders, token in in_tree
            if self._goes_on(child, token):
                open_children.append(child)
        return open_children

    def _tree_tokens(self, branch: _Branch, after: Distributions, row: int) -> list[int]:
        if not branch.in_tree or not self.request.alpha:
            return []
        tokens = after.at_least(row, math.log(self.request.alpha) - branch.logprob)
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
            (*branch.context, token)[-CONTEXT:],
            branch,
            Token(token, text, logprob, top),
            branch.length + 1,
            branch.logprob + logprob,
            branch.text + text if self.request.until else "",
            held,
        )

    def _goes_on(self, branch: _Branch, token: int) -> bool:
        if branch.riders and not branch.riders[0].rng:
            for rider in branch.riders:
                if len(rider.route) == branch.length:
                    rider.sample = self._sample(branch, finished=True)
            branch.riders = [rider for rider in branch.riders if not rider.sample]
            return bool(branch.riders)
        until = self.request.until
        finished = token in self.end_tokens or bool(until and until(branch.text))
        if finished or branch.length >= self.max_tokens:
            self._end(branch, finished)
            return False
        return True

    def _end(self, branch: _Branch, finished: bool) -> None:
        sample = self._sample(branch, finished)
        self._paths.append(sample)
        for rider in branch.riders:
            rider.sample = sample

    def _sample(self, branch: _Branch, finished: bool) -> Sample:
        tokens = []
        while branch.parent and branch.token:
            tokens.append(branch.token)
            branch = branch.parent
        return Sample.of([*self._prefix, *reversed(tokens)], finished)

    def _text_alone(self, token: int) -> str:
        return "" if token in self.end_tokens else self.format.piece((), token)[0]
