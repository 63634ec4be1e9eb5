"""From samples to options.

A `Sample` is one answer of the model. A `Proposal` is a sample read as an action. An `Option`
groups the proposals with the same action, and a decision shows each option as a `Candidate`.
"""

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
    """Where the action's markup begins. The text before this position is a thought."""
    spans: Sequence[Span]
    """The text that is scored: one span for each call, or one for the words."""
    arguments: Sequence[dict[str, Span]] = ()
    """For each call, the place of each argument's value."""
    prose: Sequence[Span] = ()
    """The values of free-text arguments, which are not scored."""
    end: int | None = None
    """Where an extracted action is closed. None if the action runs to the sample's end."""


@dataclass
class Proposal:
    """One sample, read as an action. `Reader.read` makes proposals."""

    sample: Sample
    action: Action
    key: Hashable
    """Equal for actions that mean the same."""
    problem: str | None = None
    """Why the action is invalid, or None if it is valid."""
    is_reply: bool = False
    """Whether the action is only words for the user, with no call and no extracted action."""
    after_thought: bool = False
    """Whether free text came first, so that the action's probability depends on that text."""
    layout: Layout | None = None
    """None if the sample has no tokens, or the action cannot be found among them."""
    probabilities: Sequence[float] = ()
    """The probability of each token of the action. Empty if the step counts votes instead."""
    by_meaning: bool = False
    """Whether `key` is shared by all replies that say the same, however they are worded."""

    @property
    def goes_by_votes(self) -> bool:
        """Whether confidence must come from votes, and not from adding up probabilities.

        That is so if very many texts lead to the action, as after a thought.
        """
        return self.after_thought or self.by_meaning

    @property
    def kind(self) -> Hashable:
        """A key that is equal for two replies, and for two actions that call the same tools."""
        return self.is_reply, frozenset(call.name for call in self.action.tool_calls)

    @cached_property
    def ends(self) -> list[int]:
        """For each token, the position in the sample's text at which the token ends."""
        return list(accumulate([len(token.text) for token in self.sample.tokens]))

    def tokens_in(self, span: Span) -> range:
        """Return the indices of the tokens that overlap a span of the text.

        If the span's first character takes several tokens, all of them are included.
        """
        ends = self.ends
        first = bisect_right(ends, span[0])
        while first and ends[first - 1] == span[0] and not self.sample.tokens[first - 1].text:
            first -= 1
        return range(first, min(bisect_left(ends, span[1]) + 1, len(ends)))

    @cached_property
    def prose_tokens(self) -> set[int]:
        """The indices of the tokens that belong to free-text arguments."""
        spans = self.layout.prose if self.layout else ()
        return {index for span in spans for index in self.tokens_in(span)}

    @cached_property
    def path(self) -> Sequence[Token]:
        """The tokens up to the end of the action."""
        if self.layout is None or self.layout.end is None:
            return self.sample.tokens
        return self.sample.tokens[: self.tokens_in((0, self.layout.end)).stop]

    def own_probabilities(self) -> list[float]:
        """Return the probability of each token of the action, leaving out free-text arguments."""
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
    """The response tree's paths that end in this action, if the policy uses the tree."""
    mass: float | None = None
    """The total probability of the known paths to this action. None without a usable tree."""
    just_failed: bool = False
    """Whether the agent has just tried this action and got an error."""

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
        """The action, as the best sample wrote it."""
        return self.best.action

    @property
    def count(self) -> int:
        """How many samples proposed the action."""
        return len(self.proposals)

    @property
    def valid(self) -> bool:
        """Whether the action is free of problems, such as a broken schema or a cut-off."""
        return self.best.problem is None


def group(proposals: Iterable[Proposal], found: Iterable[Proposal] = ()) -> list[Option]:
    """Group proposals with equal keys into options. `found` are paths of the response tree."""
    options: dict[Hashable, Option] = defaultdict(Option)
    for proposal in proposals:
        options[proposal.key].proposals.append(proposal)
    for path in found:
        options[path.key].found.append(path)
    return list(options.values())
