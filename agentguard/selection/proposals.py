"""A sample read as an action, and the samples that agree on one."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from agentguard.messages import Action
from agentguard.messages.extractors import Span
from agentguard.models import Sample, Token


@dataclass(slots=True)
class Layout:
    """Where an action stands in a sample's text."""

    start: int
    """Where its markup begins."""
    spans: Sequence[Span]
    arguments: Sequence[dict[str, Span]] = ()
    prose: Sequence[Span] = ()
    end: int | None = None
    """Where it is closed, if what follows cannot change it."""


@dataclass
class Proposal:
    sample: Sample
    action: Action
    key: Hashable
    """Equal for actions that mean the same."""
    problem: str | None = None
    is_reply: bool = False
    """Plain words: no tool call, and nothing that an extractor looks for."""
    after_thought: bool = False
    layout: Layout | None = None
    """None when no tokens are known to hold the action."""
    probabilities: Sequence[float] = ()
    """Of the action's tokens alone. Empty when the step rests on votes."""
    by_meaning: bool = False
    """Its key stands for every reply that says the same."""

    @property
    def goes_by_votes(self) -> bool:
        """Whether the action has too many wordings for the known paths to hold its mass."""
        return self.after_thought or self.by_meaning

    @property
    def kind(self) -> Hashable:
        """Replying, or the tools that it calls."""
        return self.is_reply, frozenset(call.name for call in self.action.tool_calls)

    @cached_property
    def ends(self) -> list[int]:
        return list(accumulate([len(token.text) for token in self.sample.tokens]))

    def tokens_in(self, span: Span) -> range:
        """The tokens that overlap a span, with those that hold part of its first character."""
        ends = self.ends
        first = bisect_right(ends, span[0])
        while first and ends[first - 1] == span[0] and not self.sample.tokens[first - 1].text:
            first -= 1
        return range(first, min(bisect_left(ends, span[1]) + 1, len(ends)))

    @cached_property
    def prose_tokens(self) -> set[int]:
        spans = self.layout.prose if self.layout else ()
        return {index for span in spans for index in self.tokens_in(span)}

    @cached_property
    def path(self) -> Sequence[Token]:
        """The tokens up to the end of the action."""
        if self.layout is None or self.layout.end is None:
            return self.sample.tokens
        return self.sample.tokens[: self.tokens_in((0, self.layout.end)).stop]

    def own_probabilities(self) -> list[float]:
        if self.layout is None:
            return []
        indices = {index for span in self.layout.spans for index in self.tokens_in(span)}
        scored = sorted(indices - self.prose_tokens or indices)
        return [math.exp(self.sample.tokens[index].logprob) for index in scored]


@dataclass
class Option:
    """One distinct action, with the samples that proposed it, in the order drawn."""

    proposals: list[Proposal] = field(default_factory=list)
    found: list[Proposal] = field(default_factory=list)
    """The response tree's paths to it, for a policy that reads the tree."""
    mass: float | None = None
    """The summed probability of its known paths, for such a policy, if no thought came first."""
    just_failed: bool = False

    @cached_property
    def best(self) -> Proposal:
        """The sample that stands for the action: the one that streamed, or else the likeliest."""
        return max(
            self.proposals + self.found,
            key=lambda p: (
                bool(p.sample.streamed),
                sum(p.probabilities) / (len(p.probabilities) or 1),
            ),
        )

    @property
    def action(self) -> Action:
        return self.best.action

    @property
    def count(self) -> int:
        return len(self.proposals)

    @property
    def valid(self) -> bool:
        return self.best.problem is None


def group(proposals: Iterable[Proposal], found: Iterable[Proposal] = ()) -> list[Option]:
    options: dict[Hashable, Option] = defaultdict(Option)
    for proposal in proposals:
        options[proposal.key].proposals.append(proposal)
    for path in found:
        options[path.key].found.append(path)
    return list(options.values())
