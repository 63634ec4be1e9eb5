"""The guarded step: sample, score, select, assess, record."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from agentguard._internal.flow import Flow, arun, run
from agentguard.assessing import assess, explore, notify, only_wording, second_look, watching
from agentguard.config import Settings
from agentguard.errors import InputError
from agentguard.messages import Extractor, Toolbox
from agentguard.models import Message, Meter, Model, Prompt, Request, Sample, Scorer, load_model
from agentguard.models.identity import name_of
from agentguard.models.protocol import stable_hash
from agentguard.recording.observer import Observer
from agentguard.recording.recorder import Recorder, provider_of
from agentguard.risk import Decision, Rules
from agentguard.risk.calibration import Calibration, Setup, Watch
from agentguard.risk.checks import checks_of
from agentguard.sampling import Pool
from agentguard.selection import Policy, Reader
from agentguard.selection.meaning import Entailment

logger = logging.getLogger("agentguard")


class Outcome(NamedTuple):
    """A decision, with the sample behind each of its candidates, for integrations to hand on."""

    decision: Decision
    samples: list[Sample]


class Guard(Settings):
    """Draws several actions from a model, picks one, and says whether a person should look."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._policy = Policy.of(self.policy)
        self._extractor = Extractor.of(self.extract) if self.extract else None
        self.observer = Observer(self.observe_share)
        self.backend = None if self.model is None else load_model(self.model, self.base_url)
        scorer = self.scorer
        if not isinstance(scorer, Scorer | None):
            scorer = load_model(scorer, self.scorer_url)
        if not isinstance(scorer, Scorer | None):
            raise InputError(f"{self.scorer!r} cannot score given text: use an hf: or vllm: model.")
        self.scoring_backend: Scorer | None = scorer
        self.recorder = Recorder(self)
        if not self.recorder.store and (self.hold or self.audit_rate or self.webhook):
            raise InputError("Reviews are kept in a store: pass store=, or set AGENTGUARD_STORE.")
        same = self.same_meaning
        self._same_meaning = Entailment(same) if isinstance(same, str) else same
        self._checks = checks_of(self.verify)
        self._sampling: dict[str, Any] = {
            "k": self.k,
            "temperature": self.temperature,
            "alpha": self.alpha,
            "prose": " ".join(sorted(f"{t}.{name}" for t in self.prose for name in self.prose[t])),
            "scorer": name_of(scorer),
            "same_meaning": getattr(self._same_meaning, "__name__", same and type(same).__name__),
        }
        self.watch = Watch(Calibration.load(self.calibration)) if self.calibration else None
        if self.watch and self.recorder.writer:
            self.recorder.writer.watches.add(self.watch)
        self._refuse_other_calibration(self.backend)

    def decide(
        self,
        messages: str | Iterable[Message],
        tools: Iterable[Message] | None = None,
        *,
        conversation_id: str | None = None,
    ) -> Decision:
        """Decide the next action, from OpenAI-format messages and tools."""
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return run(self.step(prompt)).decision

    async def adecide(
        self,
        messages: str | Iterable[Message],
        tools: Iterable[Message] | None = None,
        *,
        conversation_id: str | None = None,
    ) -> Decision:
        prompt = Prompt.checked(messages, tools, conversation_id=conversation_id)
        return (await arun(self.step(prompt))).decision

    def replace(self, **settings: Any) -> Guard:
        """A guard with some settings changed. It shares the loaded models and the observer."""
        loaded: dict[str, Any] = {"model": self.backend, "scorer": self.scoring_backend}
        loaded |= {"verify": self._checks, "calibration": self.watch and self.watch.calibration}
        loaded |= {"same_meaning": self._same_meaning}
        guard = replace(self, **(loaded | settings))
        if "calibration" not in settings:
            guard.watch = self.watch
        if "observe_share" not in settings:
            guard.observer = self.observer
        return guard

    def flush(self, timeout: float = 30) -> bool:
        """Wait until every step so far is in the store. This also happens at exit."""
        observed, writer = self.observer.flush(timeout), self.recorder.writer
        return (not writer or writer.flush(timeout)) and observed

    def step(
        self,
        prompt: Prompt,
        model: Model | None = None,
        stream: bool = False,
        amend: Callable[[Decision], object] | None = None,
    ) -> Flow[Outcome]:
        """The step as a flow, for integrations. With `stream` it emits text that may be shown.

        `amend` has the last word on the decision, before it is recorded.
        """
        model = model or self.backend
        if model is None:
            raise InputError('This guard has no model: pass one, as in Guard("hf:NAME").')
        request = self._request(prompt, stream=stream)
        if self.mode == "enforce":
            return (yield from self._guarded(model, request, amend=amend))
        request.n, request.alpha, request.temperature = 1, None, self.temperature
        request.unguarded, request.logprobs, request.meter = True, False, Meter()
        outcome = yield from self._decide(model, request)
        decision = outcome.decision
        decision.escalate, decision.calls_to_review = False, []
        decision.reason = "The guard only observes."
        self.observe(prompt, model, outcome.samples[0])
        return outcome

    def letting_replies_through(self) -> Guard:
        """This guard for an answer that is not an action, unless the user chose to guard those."""
        chose = self.guard_replies is not None or self.escalate_if
        return self if chose else self.replace(guard_replies=False)

    def holds(self, decision: Decision) -> bool:
        """Whether a client that has no reviewer must keep the action from its caller.

        Doubtful words are still an answer, unless the user chose to guard them.
        """
        chose_to = self.guard_replies or self.extract or self.escalate_if
        return decision.escalate and bool(decision.action.tool_calls or chose_to)

    def observe(self, prompt: Prompt, model: Model, taken: Sample, own: bool = True) -> None:
        """Record, in the background, what the guard would have done where the agent took this.

        `own` says that `model` drew it, so that it can count as a sample.
        """
        if not self.observer.covers(prompt):
            return

        def step() -> Decision:
            request = self._request(prompt, background=True)
            given = replace(taken, streamed="")
            reuse = own and model.capabilities.remote and not self._policy.greedy
            observed = self.reader(prompt).read(given).action
            flow = self._guarded(
                model, request, given if reuse else None, lambda d: setattr(d, "observed", observed)
            )
            decision = run(flow).decision
            logger.info(
                "Observed, escalate=%s: %s",
                decision.escalate,
                self.recorder.masker.text(decision.reason),
            )
            return decision

        self.observer.submit(step)

    def _guarded(
        self,
        model: Model,
        request: Request,
        given: Sample | None = None,
        amend: Callable[[Decision], object] | None = None,
    ) -> Flow[Outcome]:
        prompt = request.prompt
        self._refuse_other_calibration(model)
        try:
            outcome = yield from self._decide(model, request, given)
        except Exception as error:
            self.recorder.record_failure(
                error, prompt, model, time.monotonic() - request.meter.started
            )
            raise
        decision = outcome.decision
        decision.sampling = self._sampling | request.meter.sent
        if decision.guarded:
            yield from second_look(decision, prompt, self._rules(prompt), self._checks, self.watch)
        if amend:
            amend(decision)
        self.recorder.record(decision, prompt, provider_of(model))
        notify(self.on_decision, decision)
        return outcome

    def _refuse_other_calibration(self, model: Model | None) -> None:
        if self.watch:
            live = Setup(
                model=model.name if model else None,
                policy=self._policy.name,
                sampling=self._sampling,
            )
            if mismatch := self.watch.calibration.mismatch(live):
                raise InputError(f"{mismatch}: calibrate again.")

    def _decide(self, model: Model, request: Request, given: Sample | None = None) -> Flow[Outcome]:
        prompt = request.prompt
        reader, rules = self.reader(prompt), self._rules(prompt)
        request.until = reader.is_complete if self._extractor or prompt.stop else None
        request.on_paths = watching(self.on_tree, request, reader)
        pool = Pool(model, self.scoring_backend, self._policy, rules, reader, request)
        try:
            yield from pool.fill(given)
            tree = yield from explore(pool, self.on_tree)
        finally:
            request.meter.abandoned = True  # Stops work in other threads after a cancellation.
        decision = assess(pool, tree)
        rules.apply(
            decision,
            pool.chosen,
            contradicted=pool.contradicted,
            only_wording=lambda: only_wording(pool),
        )
        return Outcome(decision, [option.best.sample for option, _ in pool.ranked])

    def _request(self, prompt: Prompt, **options: Any) -> Request:
        temperature = 0 if self._policy.greedy else self.temperature
        seed = random.SystemRandom().getrandbits(64) if self.seed is None else self.seed
        return Request(
            prompt,
            # At temperature 0 further samples would be copies, not votes.
            n=1 if temperature == 0 else self.k,
            meter=Meter(self.budget),
            temperature=temperature,
            max_tokens=self.max_tokens,
            seed=stable_hash(seed, len(prompt.messages)),
            alpha=self.alpha,
            max_nodes=self.max_nodes,
            **options,
        )

    def reader(self, prompt: Prompt) -> Reader:
        """What reads this prompt's samples as actions."""
        tools = Toolbox() if prompt.tool_choice == "none" else prompt.tools
        return Reader(tools, self._extractor, self.prose, prompt.stop, self._same_meaning)

    def _rules(self, prompt: Prompt) -> Rules:
        replies = not prompt.tools if self.guard_replies is None else self.guard_replies
        return Rules(
            self.watch.calibration.threshold if self.watch else self.escalate_below,
            self.read_only,
            self.per_tool,
            replies,
            self.escalate_if,
            exempt_replies=self.guard_replies is False,
        )
