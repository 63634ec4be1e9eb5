"""The guarded step: sample, score, select, assess, record."""

from __future__ import annotations

import logging
import random
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from agentguard.actions import Extractor, Toolbox
from agentguard.assessing import assess, explore, notify, only_wording, watching
from agentguard.errors import InputError
from agentguard.escalation import Decision, Rules
from agentguard.flow import Flow, arun, run
from agentguard.models import Message, Meter, Model, Prompt, Request, Sample, Scorer, load_model
from agentguard.models.protocol import stable_hash
from agentguard.observing import Observer
from agentguard.sampling import Pool
from agentguard.selection import Policy, Reader
from agentguard.settings import Settings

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
        guard = replace(self, **(loaded | settings))
        if "observe_share" not in settings:
            guard.observer = self.observer
        return guard

    def step(
        self, prompt: Prompt, model: Model | None = None, stream: bool = False
    ) -> Flow[Outcome]:
        """The step as a flow, for integrations. With `stream` it emits text that may be shown."""
        model = model or self.backend
        if model is None:
            raise InputError('This guard has no model: pass one, as in Guard("hf:NAME").')
        request = self._request(prompt, stream=stream)
        if self.mode == "enforce":
            outcome = yield from self._decide(model, request)
            notify(self.on_decision, outcome.decision)
            return outcome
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
            decision = run(self._decide(model, request, given if reuse else None)).decision
            decision.observed = self._reader(prompt).read(given).action
            logger.info("Observed, escalate=%s: %s", decision.escalate, decision.reason)
            notify(self.on_decision, decision)
            return decision

        self.observer.submit(step)

    def _decide(self, model: Model, request: Request, given: Sample | None = None) -> Flow[Outcome]:
        prompt = request.prompt
        reader, rules = self._reader(prompt), self._rules(prompt)
        request.until = reader.is_complete if self._extractor or prompt.stop else None
        request.on_paths = watching(self.on_tree, request, reader)
        pool = Pool(model, self.scoring_backend, self._policy, rules, reader, request)
        try:
            ranked = self._policy.rank((yield from pool.fill(given)))
            # Text that has streamed cannot be taken back, so its action stays the one proposed.
            preferred = ranked[0][0]
            ranked.sort(key=lambda entry: not entry[0].best.sample.streamed)
            chosen = ranked[0][0].best
            tree, paths = yield from explore(pool, chosen, self.on_tree)
            decision = assess(pool, ranked, tree, paths)
        finally:
            request.meter.abandoned = True  # Stops work in other threads after a cancellation.
        rules.apply(
            decision,
            chosen,
            contradicted=preferred.best is not chosen,
            only_wording=lambda: only_wording(pool, chosen, paths),
        )
        return Outcome(decision, [option.best.sample for option, _ in ranked])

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

    def _reader(self, prompt: Prompt) -> Reader:
        tools = Toolbox() if prompt.tool_choice == "none" else prompt.tools
        return Reader(tools, self._extractor, self.prose, prompt.stop)

    def _rules(self, prompt: Prompt) -> Rules:
        replies = not prompt.tools if self.guard_replies is None else self.guard_replies
        return Rules(
            self.escalate_below,
            self.read_only,
            self.per_tool,
            replies,
            self.escalate_if,
            exempt_replies=self.guard_replies is False,
        )
