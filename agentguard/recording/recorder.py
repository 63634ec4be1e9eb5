"""The part of recording that runs on the agent's path."""

from __future__ import annotations

import logging
import os
import random
import sys
from typing import TYPE_CHECKING, Any

from agentguard._internal.forks import renew_after_fork
from agentguard.config import Config
from agentguard.models import Prompt
from agentguard.risk import Decision
from agentguard.traces import Masker
from agentguard.traces.continuations import Heads

if TYPE_CHECKING:
    from agentguard.recording.writer import Writer
    from agentguard.store import Store

logger = logging.getLogger("agentguard")

_heads = Heads()
renew_after_fork(_heads, Heads.clear)
_dice = random.SystemRandom()


class Recorder:
    """Sends a guard's decisions to the store and to OpenTelemetry. It never raises an error."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.masker = Masker.of(config.recording.redact)
        self.writer: Writer | None = None
        given: Any = config.resources.store
        location = os.environ.get("AGENTGUARD_STORE") if given is None else given
        if location:
            from agentguard.recording.writer import writer_for  # SQLAlchemy is slow to import.

            self.writer = writer_for(location)

    @property
    def store(self) -> Store | None:
        """The store that steps are recorded in, if there is one."""
        return self.writer.store if self.writer else None

    def record(self, decision: Decision, prompt: Prompt, provider: str) -> None:
        """Record a decision. This also draws it for an audit, and finds its conversation."""
        try:
            self._record(decision, prompt, provider)
        except Exception:
            logger.exception("A step was not recorded, and the agent went on")

    def record_failure(self, error: Exception, prompt: Prompt, model: Any, seconds: float) -> None:
        """Record, as a span, a step that ended in an error."""
        try:
            if telemetry := _telemetry():
                conversation = self.masker.id(prompt.conversation_id or "")
                telemetry.failed(error, conversation, model.name, provider_of(model), seconds)
        except Exception:
            logger.exception("A failed step was not recorded")

    def _record(self, decision: Decision, prompt: Prompt, provider: str) -> None:
        telemetry = _telemetry()
        if not (self.writer or telemetry):
            return
        taken = decision.observed or decision.action
        if prompt.conversation_id is None:
            decision.conversation_id = _heads.join(
                prompt.messages, taken.to_message(), decision.escalate
            )
        decision.audit_rate = self._config.reviews.audit_rate if decision.guarded else 0
        decision.sampled = _dice.random() < decision.audit_rate
        decision = decision.without_provider_fields()
        if self.writer:
            self.writer.put(decision, prompt, self.masker, self._config.recording.agent_version)
        if telemetry:
            telemetry.decided(decision, prompt, provider, self._config, self.masker)


def provider_of(model: Any) -> str:
    """Return the provider's name for a span, such as "openai"."""
    return type(model).__name__.removesuffix("Model").lower()


def _telemetry() -> Any:
    """Return the telemetry module, or None if the application has not set up OpenTelemetry."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from agentguard.recording import telemetry

    return telemetry if telemetry.is_wanted() else None
