"""The guard that users hold. `step.py` has the step that each of its methods runs."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from agentguard._internal.callbacks import notify
from agentguard._internal.flow import Flow, arun, run
from agentguard.components import Components
from agentguard.config import Config, ModelSpec, Settings, SettingsWithModel
from agentguard.errors import InputError
from agentguard.live.source import ComponentSource
from agentguard.messages import Action, Json, Message
from agentguard.models import Meter, Model, Prompt, Sample
from agentguard.recording.recorder import provider_of
from agentguard.reviews.requests import Handler, RequestReview
from agentguard.reviews.turns import Turn
from agentguard.reviews.veto import Veto
from agentguard.risk import Decision
from agentguard.risk.gate import OBSERVING, after_review
from agentguard.risk.inspector import Situation
from agentguard.risk.tool_names import check_names
from agentguard.selection import Reader
from agentguard.step import Step, StepResult
from agentguard.wire import TokenCounts

if TYPE_CHECKING:
    from agentguard.messages import Toolbox
    from agentguard.risk.drift import DriftMonitor

logger = logging.getLogger("agentguard")

Messages = str | Iterable[Message]
Tools = Iterable[Message] | None


class Guard:
    """Draws several actions from a model, picks one, and decides whether it may run unasked.

    Example:
        guard = Guard("openai:gpt-4o", read_only=["lookup"], per_tool={"delete": "always"})
        decision = guard.decide(messages, tools)

    Args:
        model: "openai:NAME", "hf:NAME", "vllm:NAME", a folder, or a model object. `check` and the
            integrations, which bring the agent's own model, need none.
        **settings: Any of the settings in docs/reference/settings.md. `config="agentguard.toml"`
            reads them from a file, and the other keywords outrank that file.

    Attributes:
        backend: The loaded model, or None.
        observer: In observe mode, the background work and its latest decisions.
        store: The store that steps are recorded in, or None.
        reviews: The agent's side of the store's review queue, or None.
    """

    def __init__(self, model: ModelSpec = None, **settings: Unpack[Settings]) -> None:
        given = {} if model is None else {"model": model}
        self._use(ComponentSource(Config().updated(**settings, **given)))

    def _use(self, source: ComponentSource) -> None:
        self._source, parts = source, source.deployed
        self.backend, self.scoring_backend = parts.model, parts.scorer
        self.observer, self.recorder = parts.observer, parts.recorder
        self.store, self.reviews = parts.recorder.store, parts.reviews

    @property
    def _parts(self) -> Components:
        return self._source.current()

    @property
    def config(self) -> Config:
        """The settings that are in force, in groups."""
        return self._parts.config

    @property
    def watch(self) -> DriftMonitor | None:
        """With a calibration, its warnings and whether it has lapsed."""
        return self._parts.watch

    def replace(self, **settings: Unpack[SettingsWithModel]) -> Guard:
        """Return a guard with some settings changed. It shares the models that stay the same.

        With `live_settings=False`, the new guard keeps the live settings that are in force now.
        """
        stops_following = settings.get("live_settings") is False
        config = self.config if stops_following else self._source.deployed.config
        guard = object.__new__(type(self))
        guard._use(ComponentSource(config.updated(**settings), self._source))
        return guard

    def decide(
        self,
        messages: Messages,
        tools: Tools = None,
        *,
        conversation_id: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Choose the next action, and say whether it may run.

        With the `hold` setting, an escalation waits in the review queue, and the decision that
        comes back has the action that the reviewer allowed.

        Args:
            messages: The conversation as OpenAI-format dicts, or one message from the user.
            tools: The tools that the model may call, in OpenAI's format.
            conversation_id: Your id for the conversation. With it, an action that was held stays
                held when the step is tried again.
            context: Facts that rules may read, such as `{"user_id": 7}`.
        """
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return run(self.snapshot()._reviewed(prompt, Situation(context)))

    async def adecide(
        self,
        messages: Messages,
        tools: Tools = None,
        *,
        conversation_id: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Decision:
        """The async form of `decide`."""
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return await arun(self.snapshot()._reviewed(prompt, Situation(context)))

    def check(
        self,
        messages: Messages,
        action: Action | Message,
        tools: Tools = None,
        *,
        conversation_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        now: float | None = None,
    ) -> Decision:
        """Say whether an action that you already have may run. Nothing is sampled.

        The action passes every check except the confidence threshold. If the outcome is "retry",
        show `Decision.feedback` to your model and check its next action.

        Args:
            messages: The conversation before the action.
            action: An `Action`, or an assistant message in OpenAI's format.
            now: The time that rules see, in seconds since 1970. By default, the present.

        The other arguments are those of `decide`.
        """
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return run(
            self.snapshot()._reviewed(prompt, Situation(context, now=now), _as_action(action))
        )

    async def acheck(
        self,
        messages: Messages,
        action: Action | Message,
        tools: Tools = None,
        *,
        conversation_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        now: float | None = None,
    ) -> Decision:
        """The async form of `check`."""
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return await arun(
            self.snapshot()._reviewed(prompt, Situation(context, now=now), _as_action(action))
        )

    def flush(self, timeout: float = 30) -> bool:
        """Wait until every step so far is stored, as happens at exit. Return whether all are."""
        observed, writer = self.observer.flush(timeout), self.recorder.writer
        return (not writer or writer.flush(timeout)) and observed

    # The methods below are for integrations. docs/integrations.md describes how they fit together.

    def snapshot(self) -> Guard:
        """Return a guard that keeps the settings that are in force now.

        With `live_settings`, `config` can change at any moment. An integration that reads `config`
        takes one snapshot for each step, so that the step never sees half of a change.
        """
        if (source := self._source.fixed()) is self._source:
            return self
        guard = copy.copy(self)
        guard._source = source
        return guard

    def step(
        self,
        prompt: Prompt,
        model: Model | None = None,
        situation: Situation | None = None,
        *,
        stream: bool = False,
    ) -> Flow[StepResult]:
        """Run and record one step on `model`. With `stream`, emit the text that may be shown."""
        model, situation = model or self.backend, situation or Situation()
        if model is None:
            raise InputError('This guard has no model: pass one, as in Guard("openai:NAME").')
        guard = self.snapshot()
        if guard.config.gate.mode == "observe":
            return (yield from guard._pass_through(prompt, model, situation, stream))
        result = yield from guard._guarded(prompt, model, situation, stream=stream)
        guard._publish(result.decision, prompt, model)
        return result

    def observe(
        self, prompt: Prompt, model: Model, taken: Sample, situation: Situation, own: bool = True
    ) -> None:
        """Record, in the background, what the guard would have done where the agent did `taken`.

        `own` says that `model` drew that sample, so that it can count as a vote.
        """
        guard = self.snapshot()

        def step() -> Decision:
            given = replace(taken, streamed="")
            reuse = own and model.capabilities.remote and not self._parts.policy.greedy
            flow = guard._guarded(
                prompt, model, situation, given if reuse else None, taken.billed, background=True
            )
            decision, reader = run(flow).decision, self.reader(prompt)
            observed = reader.read(given)
            decision.observed = observed.action
            if (
                reader.read(Sample(decision.action.content, action=decision.action)).key
                == observed.key
            ):
                decision.action = observed.action
            guard._publish(decision, prompt, model)
            reason = self.recorder.masker.text(decision.reason)
            logger.info("Observed, escalate=%s: %s", decision.escalate, reason)
            return decision

        if self.observer.covers(prompt):
            self.observer.submit(step)

    def holds(self, decision: Decision) -> bool:
        """Return whether a caller that cannot pause must keep the action from the agent.

        A doubtful text is still an answer, unless the user chose to guard text.
        """
        config = self.config
        chose_to = (
            config.gate.guard_replies or config.sampling.extract or config.resources.escalate_if
        )
        is_unreadable = any(signal.name == "unreadable" for signal in decision.signals)
        return decision.escalate and bool(decision.action.tool_calls or chose_to or is_unreadable)

    def request_review(
        self,
        prompt: Prompt,
        body: object,
        caller: object = None,
        handler: Handler | None = None,
        always_queues: bool = False,
        situation: Situation | None = None,
    ) -> RequestReview:
        """Return the review of one request.

        `caller` tells its sender from others. Rules read `situation` when they check an edit.
        """
        turn = Turn(prompt.messages, prompt.conversation_id, [self.config.recording.agent, caller])
        return RequestReview(
            self.config.reviews,
            self.reviews,
            self._parts.holds,
            Veto(self.config.gate.rules, prompt, situation or Situation()),
            turn,
            body,
            handler,
            always_queues,
        )

    def check_tools(self, tools: Toolbox) -> None:
        """Raise an error if the settings name a tool or an argument that the agent lacks."""
        if (parts := self._parts).raises_mistakes:
            check_names(parts.config.gate, tools.schemas)
            parts.inspector.rules.check(tools)

    def reader(self, prompt: Prompt) -> Reader:
        """Return the reader that turns this prompt's samples into actions."""
        return self._parts.reader(prompt)

    def _reviewed(
        self, prompt: Prompt, situation: Situation, given: Action | None = None
    ) -> Flow[Decision]:
        """Decide or check an action and, with `hold`, wait for its verdict."""
        body = [prompt.messages, prompt.tools.definitions, given]
        review = self.request_review(prompt, body, situation=situation)
        situation = replace(situation, held_calls=review.held_calls)
        if waiting := (yield from review.rejoin()):
            decision = waiting[0]
        elif given:
            decision = yield from self._checked(prompt, given, situation)
        else:
            decision = (yield from self.step(prompt, situation=situation)).decision
        if not self.holds(decision) or decision.outcome == "retry":
            return decision
        resolution = yield from review.settle(decision)
        if resolution is None or decision.outcome == "block":
            return decision
        why = next((resolved.why for resolved in resolution.withheld), None)
        return after_review(
            decision, resolution.runnable or resolution.answer, why, resolution.notes
        )

    def _checked(self, prompt: Prompt, action: Action, situation: Situation) -> Flow[Decision]:
        decision = yield from Step(self._parts, prompt, situation).check(action, self.backend)
        is_observing = self.config.gate.mode == "observe"
        decision.observed = decision.action if is_observing else None
        self._publish(decision, prompt, self.backend)
        return OBSERVING.applied_to(decision) if is_observing else decision

    def _guarded(
        self,
        prompt: Prompt,
        model: Model,
        situation: Situation,
        given: Sample | None = None,
        billed: tuple[TokenCounts, Json] | None = None,
        **options: bool,
    ) -> Flow[StepResult]:
        self._parts.refuse_other_calibration(model)
        has_own_tools = model.capabilities.provider_tools != "none"
        step = Step(
            self._parts,
            prompt,
            replace(situation, plain_replies=True) if has_own_tools else situation,
        )
        if billed:
            step.meter.add(requests=1)
            step.meter.add_reply(*billed)
        try:
            return (
                yield from step.run(
                    model, self._parts.request(prompt, step.meter, **options), given
                )
            )
        except Exception as error:
            self.recorder.record_failure(
                error, prompt, model, time.monotonic() - step.meter.started
            )
            raise
        finally:
            step.meter.abandoned = True  # This stops work in other threads after a cancellation.

    def _pass_through(
        self, prompt: Prompt, model: Model, situation: Situation, stream: bool
    ) -> Flow[StepResult]:
        """Give the agent one plain sample, and observe the step in the background."""
        request = self._parts.request(
            prompt, Meter(), stream=stream, unguarded=True, logprobs=False
        )
        request.n, request.alpha, request.temperature = 1, None, self.config.sampling.temperature
        result = yield from Step(self._parts, prompt, situation).sample_once(model, request)
        result.samples[0].billed = request.meter.counts, request.meter.provider_usage
        self.observe(prompt, model, result.samples[0], situation)
        return result

    def _publish(self, decision: Decision, prompt: Prompt, model: Model | None) -> None:
        self._parts.recorder.record(decision, prompt, provider_of(model) if model else "unknown")
        notify(self.config.resources.on_decision, decision)


def _as_action(action: Action | Message) -> Action:
    if isinstance(action, Action):
        return action
    if not isinstance(action, Mapping) or action.get("role") != "assistant":
        raise InputError('The action must be an Action, or a dict with the "role" "assistant".')
    return Action.from_message(action)
