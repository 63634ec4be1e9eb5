"""What a stored version changes in the deployed settings, and what the code's keywords forbid."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from agentguard.config import Config
from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.messages.hints import ToolHints
from agentguard.risk.calibration import Calibration
from agentguard.risk.config import GateConfig
from agentguard.risk.rules import Rule, RuleSet

FORMAT = 1
OFF = "off"
"""The value that turns a rule or the calibration off."""

_PLAIN = ("mode", "escalate_below", "audit_rate", "read_only", "repeatable")
_NAMES = (*_PLAIN, "calibration", "per_tool.TOOL", "rules.NAME")

# A keyword can also be undone by another setting. For example, observe mode undoes every rule.
_THRESHOLDS = {"escalate_below", "calibration"}
_NEED_WRITES_GUARDED = {*_THRESHOLDS, "read_only", "verify"}
_NEED_ENFORCING = {
    *_THRESHOLDS,
    "mode",
    "per_tool",
    "rules",
    "verify",
    "escalate_if",
    "guard_replies",
}
_PINS = {*_NEED_WRITES_GUARDED, *_NEED_ENFORCING, *_PLAIN}


class Applied(NamedTuple):
    """The settings in force, and for each override that was ignored, the keywords in its way."""

    config: Config
    ignored: dict[str, list[str]]


class Overrides:
    """The settings that one version changes. Any other setting stays as it was deployed.

    Example:
        Overrides({"mode": "enforce", "per_tool.refund": "always", "rules.cap": "off"})

    Raises:
        InputError: A name or a value is wrong, or a rule does not compile.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._parsed = {name: _parsed(name, value) for name, value in sorted(values.items())}
        self.values: Json = {name: _as_json(value) for name, value in self._parsed.items()}

    @classmethod
    def from_body(cls, body: Any) -> Overrides:
        """Read what `body` wrote."""
        is_known = isinstance(body, dict) and body.get("format") == FORMAT
        if not (is_known and isinstance(body.get("overrides"), dict)):
            raise InputError("The version is damaged, or is from a newer agentguard.")
        return cls(body["overrides"])

    @property
    def body(self) -> Json:
        """The form in which the store keeps the overrides."""
        return {"format": FORMAT, "overrides": self.values}

    def applied_to(self, deployed: Config) -> Applied:
        """Return the deployed settings with every override that loosens no keyword of the code."""
        per_tool = dict(deployed.gate.per_tool)
        rules = {rule.name: rule for rule in deployed.gate.rules}
        changes: dict[str, Any] = {}
        ignored = {}
        for name, value in self._parsed.items():
            setting, _, key = name.partition(".")
            if pins := deployed.pinned & _loosened(deployed, setting, key, value):
                ignored[name] = sorted(pins)
                if isinstance(value, frozenset):  # The names that it removes still count.
                    changes[name] = value & getattr(deployed.gate, name)
            elif setting == "per_tool":
                per_tool[key] = value
            elif setting == "rules":
                rules[key] = value
            else:
                changes[name] = value
        changes |= {"per_tool": per_tool, "rules": [rule for rule in rules.values() if rule]}
        return Applied(replace(deployed.updated(**changes), pinned=deployed.pinned), ignored)


def changeable_settings(config: Config) -> Json:
    """Return the settings that a version can change, as JSON under the names of `Overrides`."""
    gate, calibration = config.gate, config.resources.calibration
    values = {name: (dict(gate) | dict(config.reviews))[name] for name in _PLAIN}
    values["calibration"] = calibration and Calibration.load(calibration)
    values |= {f"per_tool.{tool}": value for tool, value in gate.per_tool.items()}
    values |= {f"rules.{rule.name}": rule for rule in gate.rules}
    return {name: _as_json(value) for name, value in values.items()}


def describe_deployment(config: Config, calibration: Calibration | None) -> Json:
    """Return what an operator's tools need to know about a guard's deployed settings."""
    values = changeable_settings(config.updated(calibration=calibration))
    trusted = sorted(map(astuple, config.gate.trusted_tools))
    return {
        "format": FORMAT,
        "overrides": values,
        "pinned": sorted(config.pinned & _PINS),
        "trusted_tools": trusted,
    }


def read_deployment(description: Json) -> Config:
    """Return the settings that `describe_deployment` described."""
    trusted = Config().updated(trusted_tools=[ToolHints(*t) for t in description["trusted_tools"]])
    config = Overrides.from_body(description).applied_to(trusted).config
    return replace(config, pinned=frozenset(description["pinned"]))


def _parsed(name: str, value: Any) -> Any:
    setting, _, key = name.partition(".")
    if name in _PLAIN:
        config = Config().updated(**{name: value})
        return (dict(config.gate) | dict(config.reviews))[name]
    if name == "calibration":
        return None if value == OFF else _calibration(value)
    if setting == "per_tool" and key:
        return GateConfig().updated({"per_tool": {key: value}}).per_tool[key]
    if setting == "rules" and key:
        return None if value == OFF else _rule(key, value)
    like = difflib.get_close_matches(name, _NAMES, 1)
    cure = f"Did you mean {like[0]}?" if like else f"Those are {', '.join(_NAMES)}."
    raise InputError(f"{name!r:.80} is not a setting that can change without a deployment. {cure}")


def _calibration(value: Any) -> Calibration:
    try:
        return Calibration.model_validate(value)
    except ValidationError:
        raise InputError(
            f'The calibration is neither "{OFF}" nor what agentguard calibrate writes.'
        ) from None


def _rule(name: str, value: Any) -> Rule:
    if not isinstance(value, Mapping):
        raise InputError(f'rules.{name} is neither "{OFF}" nor a rule: see docs/rules.md.')
    rules = GateConfig().updated({"rules": [{**value, "name": name}]}).rules
    return RuleSet(rules).rules[0]


def _as_json(value: Any) -> Any:
    if isinstance(value, Rule | Calibration):
        return value.model_dump(mode="json")
    return sorted(value) if isinstance(value, frozenset) else OFF if value is None else value


def _loosened(deployed: Config, setting: str, key: str, value: Any) -> set[str]:
    """Return the settings that an override would make weaker than they were deployed."""
    gate = deployed.gate
    match setting:
        case "mode" if value == "observe" != gate.mode:
            return _NEED_ENFORCING
        case "escalate_below" if value < gate.escalate_below:
            return {setting}
        case "audit_rate" if value < deployed.reviews.audit_rate:
            return {setting}
        case "calibration":  # Two calibrations' scores cannot be compared.
            return _THRESHOLDS
        case "read_only" if value - gate.read_only:
            return _NEED_WRITES_GUARDED
        case "repeatable" if value - gate.repeatable:
            return {setting}
        case "rules" if any(rule.name == key and rule != value for rule in gate.rules):
            return {setting}
        case "per_tool":
            return _loosened_for_tool(gate, key, value)
    return set()


def _loosened_for_tool(gate: GateConfig, tool: str, value: Any) -> set[str]:
    before = gate.threshold_of(tool)
    after = gate.model_copy(update={"per_tool": {tool: value}}).threshold_of(tool)
    if before is None or after == math.inf:
        return set()
    own = {"per_tool"} if tool in gate.per_tool else set()
    if after is None:
        return own | _NEED_WRITES_GUARDED
    if after < before:
        return own | _THRESHOLDS
    # A tool's own threshold takes it out of the calibration, however high that threshold is.
    return set() if own else {"calibration"}
