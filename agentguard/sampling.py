"""Drawing a step's samples: how many, in how many rounds, and whose probabilities score them."""

from __future__ import annotations

import logging
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

from agentguard._internal.flow import Flow, perform
from agentguard.errors import ModelError
from agentguard.messages import Action
from agentguard.models import Draw, Model, Request, Sample, Scorer
from agentguard.models.protocol import LEAST_VOTING_TEMPERATURE
from agentguard.risk import Basis, Rules
from agentguard.selection import Option, Policy, Proposal, Reader, group
from agentguard.selection.failures import just_failed
from agentguard.uncertainty.confidence import masses

logger = logging.getLogger("agentguard")

_LEAST_VOTES = 3
_ENOUGH_ALONE = 0.5
_ENOUGH_TOGETHER = 0.3
_MOST_MASS = 1.25


@dataclass
class Pool:
    """The samples of one step. `request.n` is the most that it will ask for."""

    model: Model
    scorer: Scorer | None
    policy: Policy
    rules: Rules
    reader: Reader
    request: Request
    proposals: list[Proposal] = field(default_factory=list)
    basis: Basis = "votes"
    drawn: int = 0
    first_draw: Draw | None = None
    paths: list[Sample] = field(default_factory=list)
    """The response tree's finished paths, from the start of the reply."""
    mass: dict[Hashable, float] | None = None
    ranked: list[tuple[Option, float]] = field(default_factory=list)
    """The distinct actions with their scores, the chosen one first."""
    contradicted: bool = False
    """The policy prefers another action than the one whose text has streamed."""
    _asked: int = 0
    _scores: dict[Hashable, list[float]] = field(default_factory=dict)

    def fill(self, given: Sample | None = None) -> Flow[None]:
        """Draw until the policy has enough. `given` is a sample that the caller already has."""
        if given:
            self._asked = 1
            yield from self._admit([given])
        while wanted := self._wanted():
            try:
                draw = yield from perform(self.model.sample, self._round(wanted))
            except Exception as error:
                if not self.proposals:
                    raise
                logger.warning("Deciding on %d samples after %r", len(self.proposals), error)
                break
            if not draw.samples:
                break
            self._asked += wanted
            self.first_draw = self.first_draw or draw
            yield from self._admit(draw.samples)
        if not self.proposals:
            raise ModelError(f"{self.model.name} returned no samples: check the server's log.")
        self.rank(self.first_draw)

    def rank(self, tree: Draw | None) -> None:
        self.paths = [path for path in (tree and tree.paths) or () if path.finished]
        self.mass = self.masses(self.reader)
        best, *rest = self.policy.rank(self._options())
        drawn = [best, *(entry for entry in rest if entry[0].count)]
        # Text that has streamed cannot be taken back, so its action stays the one proposed.
        self.ranked = sorted(drawn, key=lambda entry: not entry[0].best.sample.streamed)
        self.contradicted = self.ranked[0] is not best

    @property
    def chosen(self) -> Proposal:
        return self.ranked[0][0].best

    def masses(self, reader: Reader) -> dict[Hashable, float] | None:
        samples = [proposal.sample for proposal in self.proposals] + self.paths
        return masses(map(reader.read, samples)) if self.basis == "logprobs" else None

    def _options(self) -> list[Option]:
        if not self.policy.reads_tree:
            return group(self.proposals)
        actions = [proposal for proposal in self.proposals if not proposal.is_reply]
        mass = None if any(proposal.after_thought for proposal in actions) else self.mass
        # The tree offers other arguments, never another tool. Nor does it offer replies, since
        # only the short ones reach it.
        kinds = {proposal.kind for proposal in actions}
        found = [
            path
            for path in map(self.reader.read, () if mass is None else self.paths)
            if path.layout and not (path.problem or path.after_thought) and path.kind in kinds
        ]
        for path in found:
            path.probabilities = path.probabilities or path.own_probabilities()
        options = group(self.proposals, found)
        for option in options:
            option.mass = None if mass is None else mass.get(option.best.key, 0)
            option.just_failed = len(options) > 1 and option.best.key in self._failed
        return options

    @cached_property
    def _failed(self) -> set[Hashable]:
        return just_failed(self.request.prompt.messages, self.reader)

    @property
    def voters(self) -> list[Proposal]:
        """Cold samples agree whatever the model believes, so together they are one vote."""
        is_warm = self.request.decoding_temperature >= LEAST_VOTING_TEMPERATURE
        return self.proposals if is_warm else self.proposals[:1]

    def _round(self, wanted: int) -> Request:
        request = replace(self.request, n=wanted, first=self._asked)
        if self.model.capabilities.remote or self.first_draw:
            request.alpha = None
        request.unguarded |= self._starts_alone and not self._asked
        request.stream &= request.unguarded and not (
            self.rules.may_hold_replies or self.reader.extractor
        )
        return request

    @property
    def _starts_alone(self) -> bool:
        may_go_unguarded = self.request.prompt.tools or not (
            self.rules.guard_replies or self.reader.extractor
        )
        return self.policy.frugal and self.model.capabilities.remote and bool(may_go_unguarded)

    def _wanted(self) -> int:
        left, meter = self.request.n - self._asked, self.request.meter
        if not left or (self._asked and (self._settled() or not meter.affordable(1))):
            return 0
        if not self.model.capabilities.remote:
            return left  # In one walk, ten samples cost less than two in turn.
        if self.policy.enough:
            return 1
        if not self._asked:
            # A token budget needs one sample to learn what a sample costs.
            return 1 if self._starts_alone or meter.budget.tokens else left
        if self._starts_alone and len(group(self.proposals)) == 1:
            return min(left, max(1, self._votes_needed() - len(self.proposals)))
        return left

    def _votes_needed(self) -> int:
        """The fewest samples that clear the action's threshold if they all agree."""
        bar = self._bar()
        return max(_LEAST_VOTES, math.ceil(bar / (1 - bar) - 1e-9))

    def _bar(self) -> float:
        return max((b for b in self.rules.bars(self.proposals[0]) if b and b < 1), default=0)

    def _settled(self) -> bool:
        first, options = self.proposals[0], group(self.proposals)
        if self._starts_alone:
            agreed = len(options) == 1 and len(self.proposals) >= self._votes_needed()
            return (
                not self.rules.guards(first)
                or (agreed and options[0].valid)
                or self._has_seen_the_likely()
            )
        lone_vote = len(self.proposals) == 1 and (first.goes_by_votes or self.basis != "logprobs")
        return bool(self.policy.enough and not lone_vote and self.policy.enough(options))

    def _has_seen_the_likely(self) -> bool:
        """Whether the samples were likely enough that further ones seldom change the choice."""
        if self.basis != "logprobs" or any(p.goes_by_votes for p in self.proposals):
            return False
        # Filled-in probabilities come with no rival tokens.
        if not any(len(token.top) > 1 for token in self.proposals[0].path):
            return False
        mass = masses(self.proposals)
        bar = self._bar()
        if bar > _ENOUGH_ALONE and 0 < bar - max(mass.values(), default=0) < 1 - sum(mass.values()):
            return False  # Other spellings of the leader could still lift it over a strict bar.
        enough = _ENOUGH_ALONE if len(self.proposals) == 1 else _ENOUGH_TOGETHER
        return sum(mass.get(proposal.key, 0) for proposal in self.proposals) > enough

    def _admit(self, samples: list[Sample]) -> Flow[None]:
        """An adaptive policy takes samples one by one, even if they were drawn together."""
        self.drawn += len(samples)
        for batch in [[sample] for sample in samples] if self.policy.enough else [samples]:
            self.proposals += map(self.reader.read, batch)
            if self.reader.same_meaning and self.request.n > 1:
                try:
                    yield from perform(self.reader.merge_replies, self.proposals)
                except Exception as error:
                    logger.warning("Replies go by their wording after %r", error)
            yield from self._weigh()
            if self.policy.enough and self._settled():
                return

    def _weigh(self) -> Flow[None]:
        """Score by the model's log-probabilities, or else by the scorer's, or else not at all."""
        distinct = {id(proposal): proposal for proposal in self.proposals}.values()
        judged = [proposal for proposal in distinct if not proposal.problem] or distinct
        abilities = self.model.capabilities
        has_logprobs = abilities.raw_logprobs and all(proposal.layout for proposal in judged)
        # Some servers fill in zeros, which would make every one of several answers certain.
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
