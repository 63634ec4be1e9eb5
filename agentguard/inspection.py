"""Gathering the signals of one step: from the inspector, the judge and the calibration.

The signals themselves are defined in `risk/`. To add one, see `risk/inspector.py`.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from agentguard._internal.flow import Flow, perform
from agentguard.components import Components
from agentguard.messages import Action
from agentguard.models import Meter, Model, Prompt
from agentguard.risk import Candidate, Case, Decision, Signal
from agentguard.risk.calibration_signals import calibration_signals, evidence_for
from agentguard.risk.config import GateConfig
from agentguard.risk.gate import effect_of
from agentguard.risk.inspector import Situation
from agentguard.risk.risk_model import RISK_MODEL
from agentguard.selection import Proposal
from agentguard.traces.conversation import digest


class Inspection:
    """Gathers what the gate needs to know about the actions that one step proposes.

    Attributes:
        config: The gate's settings for this step.
        reader: Reads this step's samples as actions.
    """

    def __init__(self, parts: Components, prompt: Prompt, situation: Situation) -> None:
        if not parts.raises_mistakes:
            situation = replace(situation, names_are_checked=False)
        self._parts, self._prompt, self._situation = parts, prompt, situation
        self.config, self.reader = parts.gate_config(prompt, situation), parts.reader(prompt)
        self._judged: dict[str, list[Signal]] = {}

    def guards(self, proposal: Proposal) -> bool:
        """Return whether an action is guarded: it is a write, a guarded text or a broken call."""
        # The framework itself deals with a structured answer that does not parse.
        names = {call.name for call in proposal.action.tool_calls} - self._situation.answer_tools
        is_broken = bool(proposal.problem and names)
        return is_broken or self.config.guards(proposal.action, proposal.is_reply)

    def add_signals(
        self, decision: Decision, chosen: Proposal, model: Model | None, meter: Meter
    ) -> Flow[None]:
        """Add every signal about the chosen action to its decision, and what calibration needs."""
        if chosen.sample.refused:
            # A refusal is an answer for the application to handle, however it is worded.
            plain = replace(self._situation, plain_replies=True)
            self.config = self._parts.gate_config(self._prompt, plain)
        case, config = self._case(chosen.action), self.config
        decision.guarded = self.guards(chosen)
        decision.settings = self._parts.settings | meter.sent
        tools = {case.action.tool_calls[i].name for i in case.writes} & case.tools.schemas.keys()
        decision.schemas = {name: digest(case.tools.schemas[name])[:12] for name in sorted(tools)}
        signals = yield from self._parts.inspector.signals(
            decision, case, config, self._situation, self.reader.meaning, chosen.is_reply
        )
        signals += self._parts.unknown_settings(decision)
        is_settled = any(effect_of(signal, config) in ("retry", "block") for signal in signals)
        if not (is_settled or chosen.problem):
            signals += yield from self.judge(chosen.action, model, meter)
        if decision.guarded:
            decision.evidence = evidence_for(decision, case, signals + decision.signals, config)
        if decision.guarded and not chosen.problem:
            signals += yield from self._calibration_signals(decision, case)
        decision.signals = [*signals, *decision.signals]
        self._rule_out_blocked(decision.candidates[1:])

    def judge(self, action: Action, model: Model | None, meter: Meter) -> Flow[list[Signal]]:
        """Return the judges' signals about an action.

        Each action is judged once, so that proposing it again cannot fish for a kinder answer.
        """
        inspector = self._parts.inspector
        if not inspector.judges:
            return []
        key = digest([(call.name, call.arguments) for call in action.tool_calls] or action.text)
        if key not in self._judged:
            self._judged[key] = yield from inspector.judge(self._case(action), model, meter)
        return self._judged[key]

    def config_for(self, decision: Decision) -> GateConfig:
        """Return the gate's settings, with any threshold that the action's tools have earned."""
        if self._parts.watch is None:
            return self.config
        tools = (write.tool for write in decision.evidence or ())
        threshold = self._parts.watch.calibration.threshold_for(tools)
        return self.config.model_copy(update={"escalate_below": threshold})

    def _rule_out_blocked(self, candidates: Sequence[Candidate]) -> None:
        """Mark the candidates that a rule blocks, so that a reviewer cannot pick one unawares."""
        if not any(rule.effect == "block" for rule in self.config.rules):
            return
        for candidate in candidates:
            for signal in self._parts.inspector.rules.signals(self._case(candidate.action)):
                if effect_of(signal, self.config) == "block":
                    candidate.problem = candidate.problem or f"a rule blocks it ({signal.message})"

    def _calibration_signals(self, decision: Decision, case: Case) -> Flow[list[Signal]]:
        watch, audits = self._parts.watch, self._parts.audits
        if watch is None:
            return []
        if audits:
            yield from perform(audits.refresh)
        if objection := watch.objection(decision, self.config.per_tool):
            return case.about_writes("calibration", objection)
        signals = calibration_signals(watch.calibration, decision, case, self.config)
        score = next((s.value for s in signals if s.name == RISK_MODEL), decision.confidence)
        decision.p_correct = watch.calibration.p_correct(score)
        return signals

    def _case(self, action: Action) -> Case:
        prompt, situation = self._prompt, self._situation
        return Case(
            situation.history or prompt.messages,
            prompt.tools,
            action,
            self.config.writes(action),
            situation.context or {},
            time.time() if situation.now is None else situation.now,
        )
