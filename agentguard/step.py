"""One guarded step: sample, select, collect signals, pass the gate, and retry or return.

    messages, tools -> sample -> select -> signals -> gate -> run | retry | ask | block

`Step.run` and `Step._attempt` are that line. `Step.check` enters it at the signals. `Guard` then
records the decision, and waits for a reviewer if it was told to.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from agentguard._internal.flow import Flow, Gather
from agentguard.components import Components
from agentguard.inspection import Inspection
from agentguard.messages import Action
from agentguard.models import Meter, Model, Prompt, Request, Sample
from agentguard.models.protocol import HidesRetries
from agentguard.risk import Attempt, Decision, Signal, Usage
from agentguard.risk.feedback import retry_request
from agentguard.risk.gate import OBSERVING, gate
from agentguard.risk.inspector import Situation
from agentguard.risk.sample_signals import draft_decision, given_decision
from agentguard.selection.early_votes import EarlyVotes
from agentguard.selection.sampler import Sampler
from agentguard.uncertainty.exploration import explore, tree_progress

logger = logging.getLogger("agentguard")


class StepResult(NamedTuple):
    """A decision, with what an integration needs to build the agent's answer.

    Attributes:
        samples: The sample behind each of the decision's candidates.
        streamed: The sample whose text has already reached the caller. After a retry it is not
            among `samples`.
        notes: What the model was told before each retry.
    """

    decision: Decision
    samples: list[Sample]
    streamed: Sample | None = None
    notes: Sequence[str] = ()


class Step:
    """One step of the agent, with the state that its attempts share."""

    def __init__(self, parts: Components, prompt: Prompt, situation: Situation) -> None:
        self.meter = Meter(parts.config.sampling.budget)
        self._parts, self._prompt = parts, prompt
        self._inspection = Inspection(parts, prompt, situation)
        self._attempts: dict[Hashable, Attempt] = {}
        self._drawn = 0

    def run(self, model: Model, request: Request, given: Sample | None = None) -> Flow[StepResult]:
        """Decide the next action. `given` is a first sample that the caller already has."""
        decision, samples = yield from self._attempt(model, request, given)
        first, notes = samples[0], list[str]()
        while decision.outcome == "retry":
            model, request, note = retry_request(model, request, decision)
            try:
                decision, samples = yield from self._attempt(model, request)
                notes.append(note)
            except Exception as error:
                logger.warning("The retry failed, so the earlier action escalates: %r", error)
                self._attempts.popitem()  # That action is now the final one, not an attempt.
                decision = self._gate(decision, is_reply=False, may_retry=False)
        if notes and isinstance(model, HidesRetries):
            # The caller never sees the retry, so the answer must fit the history without it.
            model.hide_retry(first, samples)
        return StepResult(
            self._finished(decision), samples, first if first.streamed else None, notes
        )

    def _attempt(
        self, model: Model, request: Request, given: Sample | None = None
    ) -> Flow[tuple[Decision, list[Sample]]]:
        # Sample, and select the best action. Growing the response tree can change which is best.
        sampler = self._sampler(model, request)
        try:
            yield from sampler.draw_first(given)
            yield from self._draw_rest_and_judge(sampler)
        finally:
            if sampler.early:
                sampler.early.close()
        tree = yield from explore(sampler, self._parts.config.resources.on_tree)
        decision, chosen = draft_decision(sampler, tree), sampler.chosen
        self._drawn += sampler.drawn

        # Collect the signals about that action.
        yield from self._inspection.add_signals(decision, chosen, model, self.meter)
        if decision.guarded and decision.confidence is not None and sampler.basis != "logprobs":
            # A threshold that votes can never reach is a mistake in the settings, so raise.
            self._parts.refuse_unreachable(decision.action, sampler.votes.ceiling)

        # Let the gate decide.
        may_retry = (
            len(self._attempts) < self._inspection.config.retries
            and chosen.key not in self._attempts  # A model that insists needs a person.
            and _may_ask_again(model)
            and self.meter.affordable(1) > 0
        )
        decision = self._gate(decision, chosen.is_reply, may_retry)
        if decision.outcome == "retry":
            self._attempts[chosen.key] = Attempt.of(decision)
        return decision, [option.best.sample for option, _ in sampler.ranked]

    def check(self, action: Action, model: Model | None) -> Flow[Decision]:
        """Decide an action that someone else chose. `model` serves only `verify="self"`."""
        proposal = self._inspection.reader.read(Sample(action.content, action=action))
        decision = given_decision(proposal, model.name if model else "", self._parts.policy.name)
        if self._parts.watch and self._parts.watch.calibration.setup.basis != "given":
            message = "The calibration needs a confidence, and a given action has none."
            decision.signals.append(Signal(name="confidence", value=None, message=message))
        yield from self._inspection.add_signals(decision, proposal, model, self.meter)
        may_retry = self._inspection.config.retries > 0
        return self._finished(self._gate(decision, proposal.is_reply, may_retry))

    def sample_once(self, model: Model, request: Request) -> Flow[StepResult]:
        """Return one plain sample as a decision that nothing has checked, for observe mode."""
        self.meter = request.meter  # The caller's meter has no budget, so it cannot hold this up.
        sampler = self._sampler(model, request)
        yield from sampler.draw_first()
        sampler.rank(None)
        self._drawn, sample = sampler.drawn, sampler.chosen.sample
        decision = self._finished(OBSERVING.applied_to(draft_decision(sampler, None)))
        return StepResult(decision, [sample], sample if sample.streamed else None)

    def _gate(self, decision: Decision, is_reply: bool, may_retry: bool) -> Decision:
        config = self._inspection.config_for(decision)
        ruling = gate(
            decision.action, decision.signals, config, is_reply=is_reply, may_retry=may_retry
        )
        return ruling.applied_to(decision)

    def _draw_rest_and_judge(self, sampler: Sampler) -> Flow[None]:
        """A hosted model's first sample usually wins, so it is judged while the votes are drawn."""
        first, model = sampler.proposals[0], sampler.model
        is_early = self._parts.inspector.judges and model.capabilities.remote and not first.problem
        if not (is_early and self._inspection.guards(first)):
            return (yield from sampler.draw_rest())
        # The inspection remembers the judge's answer, and uses it if this action is chosen.
        judging = self._inspection.judge(first.action, model, self.meter)
        for result in (yield Gather([sampler.draw_rest(), judging])):
            if isinstance(result, BaseException):
                raise result

    def _sampler(self, model: Model, request: Request) -> Sampler:
        """Complete the request in place with this step's settings, and return its sampler."""
        parts, config, reader = self._parts, self._inspection.config, self._inspection.reader
        request.until = reader.is_complete if reader.extractor or self._prompt.stop else None
        request.on_paths = tree_progress(parts.config.resources.on_tree, request, reader)
        if parts.may_hold_replies(config) or reader.extractor:
            request.stream = False
        guards_every_text = config.guard_replies or reader.extractor
        return Sampler(
            model,
            parts.scorer,
            parts.policy,
            reader,
            request if _may_ask_again(model) else replace(request, n=1),
            parts.config.sampling.min_votes,
            is_guarded=self._inspection.guards,
            may_go_unguarded=bool(self._prompt.tools or not guards_every_text),
            early=self._early_votes(),
        )

    def _early_votes(self) -> EarlyVotes | None:
        when, config = self._parts.config.sampling.early_votes, self._inspection.config

        def is_write(tool: str) -> bool:
            return tool in self._prompt.tools.schemas and config.threshold_of(tool) is not None

        # A judge cannot start before the first sample ends, so predicted votes would save no time.
        predicts = when == "predicted" and not self._parts.inspector.judges
        return None if when == "never" else EarlyVotes(self._parts.vote_timing, is_write, predicts)

    def _finished(self, decision: Decision) -> Decision:
        decision.agent = self._parts.config.recording.agent
        decision.settings_version = self._parts.version
        decision.conversation_id = self._prompt.conversation_id
        decision.attempts = list(self._attempts.values())
        decision.usage = Usage.of(self.meter, self._drawn)
        if self._parts.watch and decision.guarded:
            self._parts.watch.see(decision)
        return decision


def _may_ask_again(model: Model) -> bool:
    """Return False if the provider itself runs tools that write, so each request has effects."""
    return model.capabilities.provider_tools != "write"
