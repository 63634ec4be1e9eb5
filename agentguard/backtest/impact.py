"""What a change of settings would have done to an agent's latest recorded steps."""

from __future__ import annotations

from functools import cached_property

from agentguard.backtest.report import Backtest, Count
from agentguard.backtest.reviewed import with_reviews
from agentguard.backtest.run import SILENT, backtest
from agentguard.backtest.steps import LoggedStep, all_tools, steps_of
from agentguard.config import Config
from agentguard.errors import InputError
from agentguard.guard import Guard
from agentguard.messages import Record
from agentguard.risk import Decision, Signal
from agentguard.risk.calibration import Calibration, Setup
from agentguard.risk.gate import gate
from agentguard.risk.inspector import Inspector
from agentguard.risk.risk_model import RISK_MODEL
from agentguard.risk.rules import RuleSet
from agentguard.risk.tool_names import check_names
from agentguard.store import Store, settings

MAX_DECISIONS = 2000
MAX_CONVERSATIONS = 200


class Impact(Record):
    """What the settings before and after a change would have held, if they were enforced.

    Attributes:
        enforces: Whether the guard enforces, before and after. If it observes, nothing is held.
        stopped: The logged calls that rules and checks stop, before and after.
        below_threshold: The recorded steps with a tool call that fall short of their threshold,
            before and after.
        backtest: The details of `stopped`, after the change.
    """

    enforces: tuple[bool, bool]
    stopped: tuple[Count, Count]
    below_threshold: tuple[Count, Count]
    backtest: Backtest

    @property
    def rows(self) -> list[list[str]]:
        """The comparison as a table, whose first row is its header."""
        return [
            ["", "now", "after the change"],
            ["Calls that rules and checks stop", *map(str, self.stopped)],
            ["Steps below their threshold", *map(str, self.below_threshold)],
            ["These are", *("held" if on else "only recorded" for on in self.enforces)],
        ]


class RecentSteps:
    """An agent's latest decisions in a store, and the conversations that they belong to."""

    def __init__(self, store: Store, agent: str | None) -> None:
        self._store = store
        self._decisions = settings.latest_decisions(store.database, agent, MAX_DECISIONS)

    @cached_property
    def _steps(self) -> list[LoggedStep]:
        ids = dict.fromkeys(str(decision.conversation_id) for decision in self._decisions)
        oldest_first = list(ids)[:MAX_CONVERSATIONS][::-1]
        return steps_of(list(self._store.conversations(oldest_first)))

    def check(self, before: Config, after: Config) -> None:
        """Raise an error if a change misspells a name, or does not fit the calibration."""
        if tools := all_tools(self._steps):
            rules = [rule for rule in after.gate.rules if rule not in before.gate.rules]
            per_tool = dict(after.gate.per_tool.items() - before.gate.per_tool.items())
            check_names(after.updated(rules=rules, per_tool=per_tool).gate, tools.schemas)
            RuleSet(rules).check(tools)
        # A calibration that has already stopped fitting must not stand in the way of other changes.
        is_same = before.resources.calibration == after.resources.calibration
        if (mismatch := self._mismatch(after)) and not (is_same and self._mismatch(before)):
            raise InputError(
                f"{mismatch}, so every write would wait. Make the change with calibration=off, "
                "and calibrate again on the audits that follow."
            )

    def impact(self, before: Config, after: Config) -> Impact | None:
        """Compare two configurations, or return None if no tool call has been recorded."""
        if not any(step.action.tool_calls for step in self._steps):
            return None
        logged = with_reviews(self._steps, self._store)
        old, new = (backtest(Guard(config=c.updated(**SILENT)), *logged) for c in (before, after))
        return Impact(
            enforces=(before.gate.mode == "enforce", after.gate.mode == "enforce"),
            stopped=(old.total.calls, new.total.calls),
            below_threshold=(self._below_threshold(before), self._below_threshold(after)),
            backtest=new,
        )

    def _mismatch(self, config: Config) -> str | None:
        if not (calibration := config.resources.calibration):
            return None
        recorded = next((Setup.of(d) for d in self._decisions if d.settings), Setup(settings=None))
        safeguards = Inspector(config.gate, None, None).safeguards
        changeable = {name: safeguards[name] for name in ("rules", "per_tool", "repeatable")}
        # The basis differs from step to step, so one step's says nothing about the next.
        changes = {"basis": None, "settings": (recorded.settings or {}) | changeable}
        return Calibration.load(calibration).mismatch(recorded.model_copy(update=changes))

    def _below_threshold(self, config: Config) -> Count:
        acting = [d for d in self._decisions if d.action.tool_calls and d.basis != "given"]
        return Count(stopped=sum(_is_below(d, config) for d in acting), of=len(acting))


def _is_below(decision: Decision, config: Config) -> bool:
    """Put a recorded decision's scores, and none of its other signals, through the gate."""
    scores, thresholds = {"confidence": decision.confidence}, config.gate
    if config.resources.calibration:
        calibration, evidence = Calibration.load(config.resources.calibration), decision.evidence
        threshold = calibration.threshold_for(write.tool for write in evidence or ())
        thresholds = thresholds.model_copy(update={"escalate_below": threshold})
        if (model := calibration.risk_model) and evidence:
            scores[RISK_MODEL] = 0 if model.not_covered(evidence) else model.score(evidence)
    signals = [Signal(name=name, value=value, message="") for name, value in scores.items()]
    return gate(decision.action, signals, thresholds).outcome != "run"
