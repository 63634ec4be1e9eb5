"""Turning a guard's settings into the objects that its steps use: models, checks and a store."""

from __future__ import annotations

import logging
import random
from typing import TYPE_CHECKING, Any, Literal

from agentguard.config import Config
from agentguard.errors import InputError
from agentguard.messages import Action, Extractor, Toolbox
from agentguard.models import Meter, Model, Prompt, Request, Scorer, load_model
from agentguard.models.identity import name_of, precision_of
from agentguard.models.protocol import stable_hash
from agentguard.recording.observer import Observer
from agentguard.recording.recorder import Recorder
from agentguard.reviews.turns import HoldMemory
from agentguard.risk import Decision, Signal
from agentguard.risk.calibration import Calibration, Setup
from agentguard.risk.config import GateConfig
from agentguard.risk.drift import DriftMonitor
from agentguard.risk.gate import refuse_unreachable
from agentguard.risk.inspector import Inspector, Situation
from agentguard.selection import Reader, as_policy
from agentguard.selection.early_votes import VoteTiming
from agentguard.selection.meaning import Entailment

if TYPE_CHECKING:
    from agentguard.reviews.audits import AuditFeed
    from agentguard.reviews.client import ReviewClient

logger = logging.getLogger("agentguard")


class Components:
    """Everything that a guard loads once.

    Args:
        config: The guard's settings.
        earlier: The components of the guards that this one replaces. Whatever the new settings
            leave unchanged is shared with them, and so is not loaded again.
        version: With `live_settings`, the version that `config` holds. It is "unknown" until the
            store has answered.

    Attributes:
        raises_mistakes: Whether a setting that does not fit the agent raises an error. A stored
            version must not break a running agent, so under one the affected calls wait instead.
    """

    def __init__(
        self, config: Config, *earlier: Components, version: int | Literal["unknown"] | None = None
    ) -> None:
        self._is_unknown, self.raises_mistakes = version == "unknown", not version
        self.version = None if isinstance(version, str) else version
        self.config, given, sampling = config, config.resources, config.sampling

        def kept(*names: str) -> Components | None:
            for parts in earlier:
                if all(getattr(parts.config.resources, n) == getattr(given, n) for n in names):
                    return parts
            return None

        self.policy = as_policy(sampling.policy)
        self.extractor = Extractor.of(sampling.extract) if sampling.extract else None
        self.model: Model | None = (
            same.model
            if (same := kept("model", "base_url", "template_options"))
            else None
            if given.model is None
            else load_model(given.model, given.base_url, given.template_options)
        )
        if given.template_options and self.model is None:
            raise InputError(
                "template_options needs a model that is named as hf:NAME or vllm:NAME."
            )
        self.scorer: Scorer | None = (
            same.scorer if (same := kept("scorer", "scorer_url")) else _load_scorer(config)
        )
        meaning = same.same_meaning if (same := kept("same_meaning")) else given.same_meaning
        self.same_meaning: Any = Entailment(meaning) if isinstance(meaning, str) else meaning
        verify = same.inspector.checks if (same := kept("verify")) else given.verify
        rules = earlier[-1].inspector.rules if earlier else None
        self.inspector: Inspector = Inspector(
            config.gate, verify, given.escalate_if, rules, checks_arguments=self.raises_mistakes
        )
        self.watch: DriftMonitor | None = (
            same.watch
            if (same := kept("calibration"))
            else DriftMonitor(Calibration.load(given.calibration))
            if given.calibration
            else None
        )
        share = config.gate.observe_share
        self.observer: Observer = (
            earlier[0].observer
            if earlier and earlier[0].observer.share == share
            else Observer(share)
        )
        self.holds: HoldMemory = earlier[0].holds if earlier else HoldMemory()
        self.vote_timing: VoteTiming = earlier[0].vote_timing if earlier else VoteTiming()
        self.recorder = Recorder(config)
        self.reviews: ReviewClient | None = None
        self.audits: AuditFeed | None = None
        self._connect_to_store(kept("calibration", "store"))
        self.settings = self._calibrated_settings()
        self.refuse_other_calibration(self.model)

    def refuse_other_calibration(self, model: Model | None) -> None:
        """Raise an error if the calibration was made for another model or other settings."""
        if self.watch and self.raises_mistakes:
            name = model.name if model else None
            live = Setup(model=name, policy=self.policy.name, settings=self.settings)
            if mismatch := self.watch.calibration.mismatch(live):
                raise InputError(f"{mismatch}: calibrate again.")
            for precision in self.watch.calibration.unstated_precisions(live):
                logger.warning(
                    "The calibration does not say which precision it was made for. If that was "
                    "not %s, calibrate again.",
                    precision,
                )

    def refuse_unreachable(self, action: Action, ceiling: float) -> None:
        """Raise an error if the action's threshold is above the most that its votes can give."""
        if self.raises_mistakes:
            refuse_unreachable(action, ceiling, self.config.gate)

    def request(self, prompt: Prompt, meter: Meter, **options: Any) -> Request:
        """Return the request for all of a step's samples."""
        sampling = self.config.sampling
        temperature = 0 if self.policy.greedy else sampling.temperature
        seed = random.SystemRandom().getrandbits(64) if sampling.seed is None else sampling.seed
        return Request(
            prompt,
            # At temperature 0 further samples would be copies, not votes.
            n=1 if temperature == 0 else sampling.k,
            meter=meter,
            temperature=temperature,
            max_tokens=sampling.max_tokens,
            seed=stable_hash(seed, len(prompt.messages)),
            alpha=sampling.alpha,
            max_nodes=sampling.max_nodes,
            is_storable=lambda text: self.recorder.masker.text(text) == text,
            **options,
        )

    def reader(self, prompt: Prompt) -> Reader:
        """Return the reader that turns this prompt's samples into actions."""
        tools = Toolbox() if prompt.tool_choice == "none" else prompt.tools
        prose = self.config.sampling.prose
        return Reader(tools, self.extractor, prose, prompt.stop, self.same_meaning)

    def gate_config(self, prompt: Prompt, situation: Situation) -> GateConfig:
        """Return the gate's settings for one step, with the calibration's threshold in force."""
        config, changes = self.config.gate, dict[str, Any]()
        if config.read_only or config.trusted_tools:
            # Any server may be believed when it warns of a tool, since that only adds a check.
            destructive = {hints.name for hints in config.trusted_tools if hints.destructive}
            config = config.with_writes(destructive | prompt.tools.destructive)
        if config.guard_replies is None:
            is_plain = situation.plain_replies and not self.config.resources.escalate_if
            changes["guard_replies"] = not (prompt.tools or is_plain)
        if situation.answer_tools:
            changes["read_only"] = config.read_only | situation.answer_tools
        if self.watch:
            changes["escalate_below"] = self.watch.calibration.threshold
            changes["retries"] = self._retries()
        return config.model_copy(update=changes)

    def unknown_settings(self, decision: Decision) -> list[Signal]:
        """Object to every call while the settings are unknown, since they may restrict any tool."""
        if not self._is_unknown or not (decision.guarded or decision.action.tool_calls):
            return []
        message = "The store has not answered yet, so the settings for this action are unknown."
        return [Signal(name="settings_unknown", message=message)]

    def may_hold_replies(self, config: GateConfig) -> bool:
        """Return whether a step with these settings might hold a reply, and so cannot stream."""
        is_exempt = self.config.gate.guard_replies is False
        return bool(config.guard_replies or (self.config.resources.escalate_if and not is_exempt))

    def _connect_to_store(self, same: Components | None) -> None:
        store, reviews = self.recorder.store, self.config.reviews
        if store is None:
            if reviews.hold or reviews.audit_rate or reviews.webhook:
                raise InputError(
                    "Reviews are kept in a store: pass store=, or set AGENTGUARD_STORE."
                )
            return
        # SQLAlchemy is slow to import, and a guard with no store does not need it.
        from agentguard.reviews.audits import AuditFeed
        from agentguard.reviews.client import ReviewClient

        self.reviews = ReviewClient(store, self.config)
        if self.watch:
            self.audits = same.audits if same and same.audits else AuditFeed(store, self.watch)

    def _retries(self) -> int:
        """Return the tries allowed. A calibration covers no more of them than its labels had."""
        wanted = self.config.gate.retries
        settings = self.watch.calibration.setup.settings if self.watch else None
        labelled = (settings or {}).get("retries")
        return min(wanted, labelled) if isinstance(labelled, int) else wanted

    def _calibrated_settings(self) -> dict[str, Any]:
        """Return the settings that a calibration depends on, besides the model and the policy."""
        sampling, recording, meaning = (
            self.config.sampling,
            self.config.recording,
            self.same_meaning,
        )
        prose = (f"{tool}.{name}" for tool, names in sampling.prose.items() for name in names)
        options = getattr(self.model, "template_options", {})
        precisions = {"precision": self.model, "scorer_precision": self.scorer}
        return {
            "agent": recording.agent,
            "agent_version": recording.agent_version,
            "k": sampling.k,
            "min_votes": sampling.min_votes,
            "temperature": sampling.temperature,
            "alpha": sampling.alpha,
            "prose": " ".join(sorted(prose)),
            "template_options": " ".join(sorted(f"{k}={v}" for k, v in options.items())),
            "scorer": name_of(self.scorer),
            "same_meaning": getattr(meaning, "__name__", meaning and type(meaning).__name__),
            "retries": self._retries(),
            **{
                key: precision_of(model) for key, model in precisions.items() if precision_of(model)
            },
            **self.inspector.safeguards,
        }


def _load_scorer(config: Config) -> Scorer | None:
    given = scorer = config.resources.scorer
    if not isinstance(scorer, Scorer | None):
        scorer = load_model(scorer, config.resources.scorer_url)
    if not isinstance(scorer, Scorer | None):
        raise InputError(f"{given!r} cannot score given text: use an hf: or vllm: model.")
    return scorer
