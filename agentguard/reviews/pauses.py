"""Reviews for frameworks that end a run at a call that needs approval, and resume it later.

Such a framework can only approve or deny each call. So a call runs in place only if a reviewer
approved it as it stands. Otherwise the paused calls are denied, and whatever may run (an edit, a
pick, or a call that needed no reviewer) is *reissued*: it becomes the model's next answer, and
nothing is sampled for that answer. Providers reject an answer that lacks the model's own reasoning,
so in later requests an integration folds the reissued calls back into the answer that paused.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agentguard._internal.flow import Call, Flow, awaited, perform
from agentguard.errors import InputError, ModelError, StoreError
from agentguard.messages import Action, Json, ToolCall, past_calls
from agentguard.models import Model, Prompt, Sample
from agentguard.reviews.requests import glance
from agentguard.reviews.turns import Turn
from agentguard.reviews.verdicts import CallVerdict, Resolution, Verdict, resolve
from agentguard.reviews.veto import Veto
from agentguard.risk import Decision
from agentguard.risk.history_signals import HeldCall
from agentguard.risk.inspector import Situation

if TYPE_CHECKING:
    from agentguard.guard import Guard

logger = logging.getLogger("agentguard")

logger = logging.getLogger("agentguard")

STATE_VERSION = 1

RunOptions = Callable[[str], Mapping[str, Any]]
"""Gets a conversation's id, and returns keywords for the framework's `run`."""

_REISSUED_ID = "-again"
_REISSUED = "Not run in this form."


@dataclass
class Answer:
    """What the framework gets from its model.

    Attributes:
        action: The calls or the reply.
        sample: The sample to hand on. It is None for reissued calls, which no model wrote.
        decision: The step's decision, or None for reissued calls.
        review: If set, every call must pause for the review with this id.
        blocked: By a call's id, the text that stands in for the result of a blocked call.
    """

    action: Action
    sample: Sample | None = None
    decision: Decision | None = None
    review: str | None = None
    blocked: dict[str, str] = field(default_factory=dict)


def check_can_pause(guard: Guard) -> None:
    """Raise an error if the guard has a setting that a `PausingRun` cannot honour."""
    config = guard.config
    if guard.backend:
        raise InputError("This guard samples the agent's own model: give the guard no model.")
    if config.gate.mode == "observe":
        return
    if guard.reviews is None:
        raise InputError('A paused run waits in a store: pass one, as in store="reviews.db".')
    asks_about_text = config.resources.escalate_if and config.gate.guard_replies is not False
    if config.gate.guard_replies or config.sampling.extract or asks_about_text:
        raise InputError(
            "This framework can pause only at a tool call, so the guard cannot hold a reply: "
            "pass guard_replies=False, and no `extract`."
        )


class PausingRun:
    """The guard's part in one run of an agent.

    Call `next_request` and then `step` in place of the model, `pause` when the run has ended in
    approval requests, and `settle` before a paused run goes on.

    Args:
        guard: A guard that has passed `check_can_pause`.
        source: The framework's name, by which its worker finds the paused runs.
        conversation_id: The id of the conversation. `settle` replaces it with the review's.

    Attributes:
        guard: The guard, with the settings that were in force at the latest `next_request`.
        held: The decision that the latest step held for a review, if it held one.
    """

    def __init__(self, guard: Guard, source: str, conversation_id: str) -> None:
        self._live, self.guard = guard, guard.snapshot()
        self.source, self.conversation_id = source, conversation_id
        self.held: Decision | None = None
        self._prompt: Prompt | None = None
        self._settled: str | None = None
        self._to_reissue: list[ToolCall] = []
        self._reviewed: tuple[Decision, Verdict] | None = None

    @property
    def enforces(self) -> bool:
        """Whether the model's answer must come from `step`. If not, the guard only observes."""
        return self.guard.config.gate.mode == "enforce" or bool(self._to_reissue)

    def next_request(self) -> None:
        """Take up the settings that are in force now, for one request to the model."""
        self.guard, self.held = self._live.snapshot(), None

    def step(self, prompt: Prompt, model: Model, situation: Situation) -> Flow[Answer]:
        """Decide the model's next answer. `situation.answer_tools` are those that cannot pause."""
        prompt.conversation_id = self.conversation_id
        yield from self._confirm(prompt)
        calls, self._to_reissue = self._to_reissue, []
        # Do not reissue final answers or handoffs. The model writes them again once it has seen the
        # other calls' results.
        if calls := [call for call in calls if call.name not in situation.answer_tools]:
            # Only now is the conversation at hand, with the tools that an edit must fit.
            veto = Veto(self.guard.config.gate.rules, prompt, situation)
            fault = self._fault_of_edit(veto)
            blocked = {str(call.id): f"Not run after all. {fault}" for call in calls if fault}
            return Answer(Action(tool_calls=calls), blocked=blocked)
        assert self.guard.reviews
        turn = self._turn(prompt)
        if self._prompt is None:
            yield from glance(partial(self.guard.reviews.void_superseded, turn))
        self._prompt = prompt
        situation = replace(situation, held_calls=partial(self._held_calls, turn))
        result = yield from self.guard.step(prompt, model, replace(situation, plain_replies=True))
        decision = result.decision
        answer = Answer(decision.action, result.samples[0], decision)
        if not self.guard.holds(decision):
            return answer
        _refuse_what_cannot_pause(decision, situation.answer_tools)
        if decision.outcome == "block":
            answer.blocked = _notes(resolve(decision, None))
        else:
            self.held, answer.review = decision, decision.id
        return answer

    def pause(self, state: Json, needs: Sequence[str]) -> Flow[None]:
        """Queue the held decision. If that fails, raise an error, and the action never runs.

        Args:
            state: What the framework needs to resume the run.
            needs: The keywords of `run` that cannot be stored, which a worker must be given.
        """
        assert self.guard.reviews
        assert self.held
        assert self._prompt
        saved = {"conversation": self.conversation_id, "run": state, "needs": list(needs)}
        pause = partial(self.guard.reviews.pause, self.held, self._prompt, self.source)
        # A turn has one open review, so a run that is started again replaces the earlier pause.
        key = self._turn(self._prompt).key
        state = saved | {"version": STATE_VERSION}
        if failure := (yield Call(partial(pause, state, turn=key, request=key))):
            raise StoreError(f"An action needed a review, and did not run. {failure.message}")

    def settle(
        self, review: str, paused: Collection[str], own: Mapping[str, CallVerdict]
    ) -> Flow[dict[str, str | None]]:
        """Take a review's verdict, which is given out once.

        Args:
            review: The id of the review.
            paused: The ids of the calls at which the run has paused.
            own: The application's answers, by call id. They count if no reviewer's came first.

        Returns:
            For each paused call, None to approve it, or else the text to deny it with.
        """
        client = self.guard.reviews
        decision = (yield Call(partial(client.decision, review))) if client else None
        if not (client and decision):
            return dict.fromkeys(paused, "Not run. Its review is not in the guard's store.")
        given = _own_verdict(decision, paused, own)
        if (verdict := (yield Call(partial(client.collect, decision, given)))) is None:
            raise InputError(
                "This run still waits for a verdict: answer each of its approval requests, or "
                "decide the item in the review queue."
            )
        self._settled, self._reviewed = review, (decision, verdict)
        self.conversation_id = decision.conversation_id or self.conversation_id
        resolution = resolve(decision, verdict)
        proposed = decision.action.tool_calls
        reviewed = [proposed[index] for index in decision.calls_to_review]
        denied = {id for id, answer in own.items() if answer.type == "reject"}
        denied -= {call.id for call in reviewed}
        running = [r.call for r in resolution.calls if r.runs and r.call.id not in denied]
        notes = _notes(resolution) | dict.fromkeys(denied, "Not run: the application denied it.")
        if not resolution.calls:
            reply = f"Not run. A reviewer chose this reply instead: {resolution.action.content}"
            return dict.fromkeys(paused, reply)
        if all(call in reviewed and call.id in paused for call in running):
            approved = {call.id for call in running}
            return {id: None if id in approved else notes.get(id, _REISSUED) for id in paused}
        self._to_reissue = [c.model_copy(update={"id": f"{c.id}{_REISSUED_ID}"}) for c in running]
        kept = {resolved.call.id for resolved in resolution.calls}
        dropped = "Not run: a reviewer chose other calls instead. Do not retry it."
        return {id: notes.get(id, _REISSUED if id in kept else dropped) for id in paused}

    def _fault_of_edit(self, veto: Veto) -> str | None:
        assert self._reviewed
        decision, verdict = self._reviewed
        try:
            verdict.check(decision, veto.prompt.tools)
            veto.check(decision, verdict)
        except InputError as error:
            logger.warning("A reviewer's edit did not run, because it breaks a schema or a rule.")
            return str(error)
        return None

    def _turn(self, prompt: Prompt) -> Turn:
        return Turn(prompt.messages, self.conversation_id)

    def _held_calls(self, turn: Turn, may_wait: bool) -> Flow[list[HeldCall]]:
        assert self.guard.reviews
        holds = (yield from perform(self.guard.reviews.holds, turn, None)) if may_wait else []
        return list(turn.held_calls(holds))

    def _confirm(self, prompt: Prompt) -> Flow[None]:
        """Note that the allowed calls have run, before a failure of the model can lose that."""
        if self._settled and self.guard.reviews and not self._to_reissue:
            done = past_calls(prompt.messages)
            for past in (past for past in done if past.message == done[-1].message):
                with suppress(StoreError):
                    yield Call(partial(self.guard.reviews.confirm, self._settled, past))
            self._settled = None


def resumed(
    state: Json, run_options: RunOptions | None, resume: Callable[..., Awaitable[Any]]
) -> Flow[tuple[str, Any]]:
    """Resume a paused run for a worker, and return the conversation's id and the run's result.

    This awaits `resume(run_state, conversation_id, **options)`, with the options that `run_options`
    returns.
    """
    if state.get("version") != STATE_VERSION:
        raise InputError("This run was paused by a newer release: upgrade agentguard.")
    conversation = state["conversation"]
    options = run_options(conversation) if run_options else {}
    for name in (name for name in state["needs"] if name not in options):
        raise InputError(f"The paused run had `{name}`: return it from the worker's run_options.")
    return conversation, (yield awaited(partial(resume, state["run"], conversation, **options)))


def first_id(call_id: str) -> str | None:
    """Return the id that a reissued call had before. For any other call, return None."""
    return call_id.removesuffix(_REISSUED_ID) if call_id.endswith(_REISSUED_ID) else None


def folded_result(denial: Any, result: Any) -> Any:
    """Return a reissued call's result, after what the denial of its first form said of an edit."""
    note = str(denial).removeprefix(_REISSUED).strip()
    return f"{note}\n\n{result}" if note and isinstance(result, str) else result


def _notes(resolution: Resolution) -> dict[str, str]:
    """Return, by call id, the results of the calls that do not run as they were proposed."""
    notes = {str(r.call.id): f"{_REISSUED} {r.note}" for r in resolution.calls if r.note}
    for resolved in resolution.withheld:
        opening = "Not run. A reviewer answered in its place: " if resolved.answered else ""
        notes[str(resolved.call.id)] = f"{opening}{resolved.note}"
    return notes


def _own_verdict(
    decision: Decision, paused: Collection[str], own: Mapping[str, CallVerdict]
) -> Verdict | None:
    """Return the application's verdict, if it has answered every paused call under review."""
    ids = [str(decision.action.tool_calls[index].id) for index in decision.calls_to_review]
    if not own or any(id in paused and id not in own for id in ids):
        return None
    return Verdict.parse(calls=[own.get(id, CallVerdict(type="reject")) for id in ids])


def _refuse_what_cannot_pause(decision: Decision, answer_tools: Collection[str]) -> None:
    calls = decision.action.tool_calls
    if not calls:
        raise ModelError(f"The model's answer was withheld: run again. {decision.public_reason}")
    if len({call.id for call in calls if call.id}) < len(calls):
        raise ModelError("A held action did not run, because its calls lack ids of their own.")
    for index in (*decision.calls_to_review, *decision.blocked_calls):
        if (name := calls[index].name) in answer_tools:
            raise InputError(
                f"The guard held a call to {name}, but the framework cannot pause at an output "
                f"tool or a handoff: leave {name} out of per_tool and the rules."
            )
