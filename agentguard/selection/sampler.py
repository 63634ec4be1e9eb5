"""Drawing a step's samples: how many, in how many rounds, and whose probabilities score them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from agentguard._internal.flow import Flow, perform
from agentguard.errors import ModelError
from agentguard.messages import Action
from agentguard.models import Draw, Model, Request, Sample, Scorer
from agentguard.models.protocol import LEAST_VOTING_TEMPERATURE, StreamsAmongSamples
from agentguard.selection import auto
from agentguard.selection.early_votes import EarlyVotes
from agentguard.selection.failures import just_failed
from agentguard.selection.mass import masses
from agentguard.selection.policy import Policy
from agentguard.selection.proposals import Option, Proposal, group
from agentguard.selection.reader import Reader

logger = logging.getLogger("agentguard")

Basis = Literal["logprobs", "scorer", "votes"]

_MOST_MASS = 1.25


class Votes(NamedTuple):
    """The samples that count as independent votes, and how many there should have been.

    A vote that failed to arrive counts as a disagreement, so a fault never raises a confidence.
    `ceiling` caps the confidence at the score of a unanimous vote, which may use fewer samples.
    """

    cast: Sequence[Proposal]
    wanted: int
    ceiling: float


@dataclass
class Sampler:
    """Draws one attempt's samples and ranks their actions. Call `draw_first`, then `draw_rest`.

    Attributes:
        request: What to ask of the model. Its `n` is the most samples that may be drawn.
        min_votes: How many agreeing samples end the drawing for a frugal policy.
        is_guarded: Says whether an action is worth further samples.
        may_go_unguarded: Whether some possible answer, such as a plain reply, is not guarded.
        early: Starts a hosted model's votes before the first sample has ended. None never does.
        ranked: The distinct actions with their scores, the chosen one first.
        contradicted: True if the policy prefers another action than the one whose text streamed.
    """

    model: Model
    scorer: Scorer | None
    policy: Policy
    reader: Reader
    request: Request
    min_votes: int
    is_guarded: Callable[[Proposal], bool]
    may_go_unguarded: bool
    early: EarlyVotes | None = None
    proposals: list[Proposal] = field(default_factory=list)
    basis: Basis = "votes"
    drawn: int = 0
    first_draw: Draw | None = None
    paths: list[Sample] = field(default_factory=list)
    mass: dict[Hashable, float] | None = None
    ranked: list[tuple[Option, float]] = field(default_factory=list)
    contradicted: bool = False
    _asked: int = 0
    _lost_votes: bool = False
    _scores: dict[Hashable, list[float]] = field(default_factory=dict)

    def draw_first(self, given: Sample | None = None) -> Flow[None]:
        """Draw the first round of samples, or start from a sample that the caller already has."""
        if given:
            self._asked = 1
            yield from self._admit([given])
        else:
            if self.early and self._may_vote_early():
                count = min(self.min_votes, self.request.n) - 1
                yield from self.early.prepare(self.model, self._request_for(count, first=1))
            yield from self._draw(self._first_round())
        if not self.proposals:
            raise ModelError(f"{self.model.name} returned no samples: check the server's log.")
        if self.early:
            has_call = bool(self.proposals[0].action.tool_calls)
            self.early.learn(self._next_round() > 0, self.basis == "logprobs" if has_call else None)

    def draw_rest(self) -> Flow[None]:
        """Draw until the policy has enough or the budget is spent, and rank the actions."""
        meter = self.request.meter
        while wanted := self._next_round():
            if not meter.affordable(1):
                self._lost_votes |= meter.expired
                break
            try:
                yield from self._draw(wanted)
            except Exception as error:
                logger.warning("Deciding on %d samples after %r", len(self.proposals), error)
                self._lost_votes = True
                break
        if self.early:
            yield from self.early.wait_for_unused()
        self.rank(self.first_draw)

    def rank(self, tree: Draw | None) -> None:
        """Rank the distinct actions, taking the finished paths of a response tree into account."""
        self.paths = [path for path in (tree and tree.paths) or () if path.finished]
        self.mass = self.masses(self.reader)
        best, *rest = self.policy.rank(self._options())
        drawn = [best, *(entry for entry in rest if entry[0].count)]
        # Text that has streamed cannot be taken back, so its action stays the one proposed.
        self.ranked = sorted(drawn, key=lambda entry: not entry[0].best.sample.streamed)
        self.contradicted = self.ranked[0] is not best

    @property
    def chosen(self) -> Proposal:
        """The sample that stands for the best action."""
        return self.ranked[0][0].best

    @property
    def votes(self) -> Votes:
        """The step's votes. A further sample drawn at too low a temperature casts none."""
        is_warm = self.request.decoding_temperature >= LEAST_VOTING_TEMPERATURE
        first, *later = self.proposals
        cast = [first, *(proposal for proposal in later if is_warm and not proposal.sample.cold)]
        unanimous = min(self.min_votes, self.request.n) if self._starts_alone else self.request.n
        wanted = self.request.n if self._lost_votes else len(self.proposals)
        return Votes(cast, wanted, unanimous / (unanimous + 1))

    def masses(self, reader: Reader) -> dict[Hashable, float] | None:
        """Return each action's summed probability, or None without log-probabilities."""
        samples = [proposal.sample for proposal in self.proposals] + self.paths
        return masses(map(reader.read, samples)) if self.basis == "logprobs" else None

    def _options(self) -> list[Option]:
        if not self.policy.reads_tree:
            return group(self.proposals)
        paths = list(map(self.reader.read, self.paths))
        has_rivals = len({proposal.key for proposal in self.proposals + paths}) > 1
        failed = just_failed(self.request.prompt.messages, self.reader) if has_rivals else ()
        return auto.options_with_tree(self.proposals, paths, self.mass, failed)

    @cached_property
    def _starts_alone(self) -> bool:
        """Whether the first sample is the one that the caller would have drawn without a guard."""
        return self.policy.frugal and self.model.capabilities.remote and self.may_go_unguarded

    def _may_vote_early(self) -> bool:
        request, abilities, budget = (
            self.request,
            self.model.capabilities,
            self.request.meter.budget,
        )
        return bool(
            self._starts_alone
            and request.n > 1
            and request.prompt.tools
            and not request.background
            and abilities.early_votes
            # The first response may show that a tool of the provider's acts, or bills for each use.
            and abilities.provider_tools == "none"
            # Only the first sample's bill tells how many votes such a budget leaves room for.
            and not (budget.tokens or budget.requests)
        )

    def _first_round(self) -> int:
        if not self.model.capabilities.remote:
            return self.request.n  # A local model draws ten at once faster than two in turn.
        # A token budget needs one sample to learn what a sample costs.
        is_gradual = self.policy.enough or self._starts_alone or self.request.meter.budget.tokens
        return 1 if is_gradual else self.request.n

    def _next_round(self) -> int:
        left = self.request.n - self._asked
        if self._starts_alone:
            if not self.is_guarded(self.proposals[0]):
                return 0
            wanted = auto.samples_wanted(self.proposals, self.min_votes, self.basis == "logprobs")
            # Draw all of k if a vote was lost or too cold to count, since it might have disagreed.
            is_short = self._lost_votes or 1 < len(self.votes.cast) < len(self.proposals)
            return left if wanted is None or is_short else min(left, wanted)
        if self.policy.enough:
            return 0 if self._has_enough() else min(left, 1)
        return left

    def _has_enough(self) -> bool:
        first = self.proposals[0]
        lone_vote = len(self.proposals) == 1 and (first.goes_by_votes or self.basis != "logprobs")
        enough = self.policy.enough
        return bool(enough and not lone_vote and enough(group(self.proposals)))

    def _request_for(self, count: int, first: int) -> Request:
        """Return the request for `count` samples, of which the first has the index `first`."""
        request = replace(self.request, n=count, first=first)
        if self.model.capabilities.remote or self.first_draw:
            request.alpha = None
        request.unguarded |= self._starts_alone and not first
        request.stream &= request.unguarded
        request.watch = self.early.watch if self.early and not first else None
        return request

    def _draw(self, wanted: int) -> Flow[None]:
        meter, failures = self.request.meter, self.request.meter.failures
        if self._asked and self.early and self.early.under_way:
            wanted = self.early.under_way
            draw = yield from self.early.collect()
        elif (
            self.request.stream and not self._asked and isinstance(self.model, StreamsAmongSamples)
        ):
            draw = yield from self.model.sample_streaming(self._request_for(wanted, 0))
        else:
            draw = yield from perform(self.model.sample, self._request_for(wanted, self._asked))
        if len(draw.samples) < wanted:
            is_rationed = meter.budget.requests or meter.budget.tokens
            self._lost_votes |= meter.failures > failures or meter.expired or not is_rationed
        self._asked += wanted
        if draw.samples:
            self.first_draw = self.first_draw or draw
            yield from self._admit(draw.samples)

    def _admit(self, samples: list[Sample]) -> Flow[None]:
        """Read and score new samples. An adaptive policy takes them singly until it has enough."""
        self.drawn += len(samples)
        for batch in [[sample] for sample in samples] if self.policy.enough else [samples]:
            self.proposals += map(self.reader.read, batch)
            if self.reader.same_meaning and self.request.n > 1:
                try:
                    yield from perform(self.reader.merge_replies, self.proposals)
                except Exception as error:
                    logger.warning("Replies are compared by their wording after %r", error)
            yield from self._weigh()
            if self._has_enough():
                return

    def _weigh(self) -> Flow[None]:
        """Score by the model's log-probabilities, or else by the scorer's, or else not at all."""
        distinct = {id(proposal): proposal for proposal in self.proposals}.values()
        judged = [proposal for proposal in distinct if not proposal.problem] or distinct
        abilities = self.model.capabilities
        has_logprobs = abilities.raw_logprobs and all(proposal.layout for proposal in judged)
        # Ignore log-probabilities whose masses add up to well over 1: some servers send zeros.
        if has_logprobs and not (abilities.remote and sum(masses(judged).values()) > _MOST_MASS):
            self.basis = "logprobs"
            for proposal in distinct:
                proposal.probabilities = proposal.probabilities or proposal.own_probabilities()
            return
        scored = len(self.proposals) > 1 and (yield from self._ask_scorer())
        self.basis = "scorer" if scored else "votes"
        for proposal in distinct:
            proposal.probabilities = self._scores[proposal.key] if scored else ()

    def _ask_scorer(self) -> Flow[bool]:
        new: dict[Hashable, Action] = {
            p.key: p.action for p in self.proposals if p.key not in self._scores
        }
        meter = self.request.meter
        if self.scorer is None or (new and not meter.affordable(1)):
            return False
        try:
            if new:
                written = yield from perform(
                    self.scorer.score, self.request.prompt, list(new.values()), meter
                )
                for (key, action), sample in zip(new.items(), written, strict=True):
                    sample.action = action if action.tool_calls else None
                    proposal = self.reader.read(sample)
                    self._scores[key] = proposal.own_probabilities()
        except Exception as error:
            logger.warning("The scorer failed, so this step rests on votes: %r", error)
            self.scorer = None
            return False
        return all(self._scores[p.key] or p.problem for p in self.proposals)
