"""One guarded step: sample, select, collect signals, pass the gate, and retry or return.

    messages, tools -> sample -> select -> signals -> gate -> run | retry | ask | block

`Step.run` and `Step._attempt` are that line. `Step.check` enters it at the signals.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from agentguard._internal.flow import Flow, Gather, perform
from agentguard.components import Components
from agentguard.messages import Action
from agentguard.models import Meter, Model, Prompt, Request, Sample
from agentguard.models.remote.hosted import HostedModel
from agentguard.risk import Attempt, Candidate, Case, Decision, Signal, Usage
from agentguard.risk.calibration_signals import calibration_signals, evidence_for
from agentguard.risk.config import GateConfig
from agentguard.risk.feedback import retry_request
from agentguard.risk.gate import OBSERVING, effect_of, gate, refuse_unreachable
from agentguard.risk.inspector import Situation
from agentguard.risk.risk_model import RISK_MODEL
from agentguard.risk.sample_signals import draft_decision
from agentguard.selection import Proposal
from agentguard.selection.sampler import Sampler
from agentguard.traces.conversation import digest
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
    notes: tuple[str, ...] = ()


class Step:
    """The state of one step, which all of its attempts share."""

    def __init__(self, parts: Components, prompt: Prompt, situation: Situation) -> None:
        self._parts, self._prompt, self._situation = parts, prompt, situation
        self._config = parts.gate_config(prompt, situation)
        self._reader = parts.reader(prompt)
        self._attempts: dict[Hashable, Attempt] = {}
        # Each action is judged once, so that proposing it again cannot fish for a kinder answer.
        self._judged: dict[str, list[Signal]] = {}
        self._drawn = 0
        self.meter = Meter(parts.config.sampling.budget)

    def run(self, model: Model, request: Request, given: Sample | None = None) -> Flow[StepResult]:
        """Decide the next action. `given` is a first sample that the caller already has."""
        result = yield from self._attempt(model, request, given)
        streamed = result.samples[0] if result.samples[0].streamed else None
        first = result.samples[0]
        notes: tuple[str, ...] = ()
        while (sent_back := result.decision).outcome == "retry":
            model, request, note = retry_request(model, request, sent_back)
            try:
                result = yield from self._attempt(model, request)
                notes = (*notes, note)
            except Exception as error:
                logger.warning("The retry failed, so the earlier action escalates: %r", error)
                self._attempts.popitem()
                ruling = gate(sent_back.action, sent_back.signals, self._config_for(sent_back))
                result = result._replace(decision=ruling.applied_to(sent_back))
        if notes and isinstance(model, HostedModel):
            model.hide_retry(first, result.samples)
        return StepResult(self._finished(result.decision), result.samples, streamed, notes)

    def check(self, action: Action, model: Model | None) -> Flow[Decision]:
        """Decide an action that someone else chose. `model` serves only `verify="self"`."""
        proposal = self._reader.read(Sample(action.content, action=action))
        decision = Decision(
            model=model.name if model else "",
            policy=self._parts.policy.name,
            action=proposal.action,
            candidates=[
                Candidate(action=proposal.action, count=1, score=0, problem=proposal.problem)
            ],
            confidence=None,
            basis="given",
        )
        if self._parts.watch and self._parts.watch.calibration.setup.basis != "given":
            message = "The calibration needs a confidence, and a given action has none."
            decision.signals.append(Signal(name="confidence", value=None, message=message))
        decision = yield from self._gated(decision, proposal, model, self._config.retries > 0)
        return self._finished(decision)

    def sample_once(self, model: Model, request: Request) -> Flow[StepResult]:
        """Return one plain sample as a decision that nothing has checked, for observe mode."""
        self.meter, sampler = request.meter, self._sampler(model, request)
        yield from sampler.draw_first()
        sampler.rank(None)
        self._drawn, sample = sampler.drawn, sampler.chosen.sample
        decision = self._finished(OBSERVING.applied_to(draft_decision(sampler, None)))
        return StepResult(decision, [sample], sample if sample.streamed else None)

    def _attempt(
        self, model: Model, request: Request, given: Sample | None = None
    ) -> Flow[StepResult]:
        sampler = self._sampler(model, request)
        yield from sampler.draw_first(given)
        yield from self._draw_rest_and_judge(sampler)
        if sampler.chosen.sample.refused:
            # A refusal is an answer for the application to handle, however it is worded.
            plain = replace(self._situation, plain_replies=True)
            self._config = self._parts.gate_config(self._prompt, plain)
        tree = yield from explore(sampler, self._parts.config.resources.on_tree)
        self._drawn += sampler.drawn
        decision, chosen = draft_decision(sampler, tree), sampler.chosen
        if decision.confidence is not None and sampler.basis != "logprobs" and self._guards(chosen):
            refuse_unreachable(decision.action, sampler.votes.ceiling, self._parts.config.gate)
        may_retry = (
            len(self._attempts) < self._config.retries
            and chosen.key not in self._attempts
            and model.capabilities.provider_tools != "write"
            and self.meter.affordable(1) > 0
        )
        decision = yield from self._gated(decision, chosen, model, may_retry)
        if decision.outcome == "retry":
            attempt = Attempt(
                action=chosen.action, reason=decision.reason, signals=decision.signals
            )
            self._attempts[chosen.key] = attempt
        return StepResult(decision, [option.best.sample for option, _ in sampler.ranked])

    def _gated(
        self, decision: Decision, chosen: Proposal, model: Model | None, may_retry: bool
    ) -> Flow[Decision]:
        """Add the remaining signals to a decision, and put it through the gate."""
        parts, case, config = self._parts, self._case(chosen.action), self._config
        decision.guarded = self._guards(chosen)
        decision.settings = parts.settings | self.meter.sent
        tools = {case.action.tool_calls[i].name for i in case.writes} & case.tools.schemas.keys()
        decision.schemas = {name: digest(case.tools.schemas[name])[:12] for name in sorted(tools)}
        signals = yield from parts.inspector.signals(
            decision, case, config, self._situation, self._reader.meaning, chosen.is_reply
        )
        is_settled = any(effect_of(signal, config) in ("retry", "block") for signal in signals)
        if not (is_settled or chosen.problem):
            signals += yield from self._judge(case, model)
        if decision.guarded:
            decision.evidence = evidence_for(decision, case, signals + decision.signals, config)
        if decision.guarded and not chosen.problem:
            signals += yield from self._calibration_signals(decision, case)
        decision.signals, config = [*signals, *decision.signals], self._config_for(decision)
        ruling = gate(
            decision.action, decision.signals, config, is_reply=chosen.is_reply, may_retry=may_retry
        )
        return ruling.applied_to(decision)

    def _draw_rest_and_judge(self, sampler: Sampler) -> Flow[None]:
        """A hosted model's first sample usually wins, so it is judged while the votes are drawn."""
        first, inspector = sampler.proposals[0], self._parts.inspector
        is_early = inspector.judges and sampler.model.capabilities.remote and not first.problem
        if not (is_early and self._guards(first)):
            return (yield from sampler.draw_rest())
        judging = self._judge(self._case(first.action), sampler.model)
        for result in (yield Gather([sampler.draw_rest(), judging])):
            if isinstance(result, BaseException):
                raise result

    def _judge(self, case: Case, model: Model | None) -> Flow[list[Signal]]:
        if not self._parts.inspector.judges:
            return []
        key = digest([(c.name, c.arguments) for c in case.action.tool_calls] or case.action.text)
        if key not in self._judged:
            self._judged[key] = yield from self._parts.inspector.judge(case, model, self.meter)
        return self._judged[key]

    def _calibration_signals(self, decision: Decision, case: Case) -> Flow[list[Signal]]:
        watch, audits = self._parts.watch, self._parts.audits
        if watch is None:
            return []
        if audits:
            yield from perform(audits.refresh)
        if objection := watch.objection(decision):
            return case.about_writes("calibration", objection)
        signals = calibration_signals(watch.calibration, decision, case, self._config)
        score = next((s.value for s in signals if s.name == RISK_MODEL), decision.confidence)
        decision.p_correct = watch.calibration.p_correct(score)
        return signals

    def _config_for(self, decision: Decision) -> GateConfig:
        """Return the gate's settings, with any threshold that the action's tools have earned."""
        if self._parts.watch is None:
            return self._config
        tools = (write.tool for write in decision.evidence or ())
        threshold = self._parts.watch.calibration.threshold_for(tools)
        return self._config.model_copy(update={"escalate_below": threshold})

    def _sampler(self, model: Model, request: Request) -> Sampler:
        parts, config, reader = self._parts, self._config, self._reader
        request.until = reader.is_complete if reader.extractor or self._prompt.stop else None
        request.on_paths = tree_progress(parts.config.resources.on_tree, request, reader)
        request.stream &= not (parts.may_hold_replies(config) or reader.extractor)
        return Sampler(
            model,
            parts.scorer,
            parts.policy,
            reader,
            replace(request, n=1) if model.capabilities.provider_tools == "write" else request,
            parts.config.sampling.min_votes,
            is_guarded=self._guards,
            may_go_unguarded=bool(
                self._prompt.tools or not (config.guard_replies or reader.extractor)
            ),
        )

    def _guards(self, proposal: Proposal) -> bool:
        calls = proposal.action.tool_calls
        # The framework itself deals with a structured answer that does not parse.
        is_broken = proposal.problem and any(
            c.name not in self._situation.answer_tools for c in calls
        )
        return bool(is_broken) or self._config.guards(proposal.action, proposal.is_reply)

    def _case(self, action: Action) -> Case:
        prompt, situation = self._prompt, self._situation
        return Case(
            situation.history or prompt.messages,
            prompt.tools,
            action,
            self._config.writes(action),
            situation.context or {},
            time.time() if situation.now is None else situation.now,
        )

    def _finished(self, decision: Decision) -> Decision:
        decision.agent = self._parts.config.recording.agent
        decision.conversation_id = self._prompt.conversation_id
        decision.attempts = list(self._attempts.values())
        decision.usage = Usage.of(self.meter, self._drawn)
        if self._parts.watch and decision.guarded:
            self._parts.watch.see(decision)
        return decision
