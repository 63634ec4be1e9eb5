"""Assembling a conversation's steps into one list of messages.

Steps arrive in any order, and each model step repeats the history before it. The assembler keeps a
transcript, finds where each history meets it, and adds only what is new.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product, takewhile
from operator import itemgetter

from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Step
from agentguard.traces.dialects import calls_of
from agentguard.traces.dialects.calls import (
    CallIndex,
    Clue,
    as_one,
    result_clues,
    with_calls_joined,
)
from agentguard.traces.prefixes import shared_length
from agentguard.traces.turns import (
    Turn,
    call_arguments,
    call_identity,
    call_meaning,
    same_call_clues,
)

_TURNS_SEARCHED = 200
"""A trimmed history is looked for this many turns further back than its own length."""
_MOST_JOINED = 200
"""The most calls that are joined into one answer from steps that each give one call."""


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Sort steps by time. Steps with no time keep the order in which they came."""
    return sorted(steps, key=lambda s: (s.start or 0, s.kind != "turn", -(s.end or 0)))


def assemble(steps: Iterable[Step]) -> tuple[list[Json], dict[str, int]]:
    """Return a conversation's messages, and the position of each model step's answer by step id."""
    ordered, transcript = in_order(steps), _Transcript()
    if all(step.kind == "said" for step in ordered):  # A table's rows need no matching.
        return [message for step in ordered for message in step.inputs], {}
    asked = {
        step.trace
        for step in ordered
        if step.kind == "model" and any(message["role"] == "user" for message in step.inputs)
    }
    answered = {step.trace for step in ordered if step.kind == "model" and step.outputs}
    seen: set[str] = set()
    closing: Step | None = None
    # A chat that was imported whole has no step id. Table rows that repeat it are skipped.
    chat = [] if ordered[0].id else [*ordered[0].system, *ordered[0].inputs]
    repeated = 0
    for step in ordered:
        if closing and closing.trace != step.trace:
            transcript.conclude(closing)
            closing = None
        if step.kind == "said":
            if step.inputs == chat[repeated : repeated + len(step.inputs)]:
                repeated += len(step.inputs)
            else:
                repeated = len(chat)
                transcript.extend(step.inputs)
        elif step.kind == "model":
            transcript.add_model(step)
        elif step.kind == "subagent":
            transcript.add_subagent(step)
        elif step.kind == "tool":
            transcript.add_tool(step)
        elif step.trace not in seen:
            # A run's own input and output count only where its model steps lack them.
            seen.add(step.trace)
            if step.trace not in asked:
                transcript.add_model(Step("", "model", step.trace, inputs=step.inputs))
            closing = None if step.trace in answered else step
    if closing:
        transcript.conclude(closing)
    return transcript.flattened()


class _Transcript:
    """The turns that have been assembled so far."""

    def __init__(self) -> None:
        self._system: list[Json] = []
        self._turns: list[Turn] = []
        self._last = Step("", "model")
        self._after_last = 0
        """How many turns the last model step's history reached."""
        self._longest_tool: dict[str, Step] = {}
        """For each trace, the tool step that ends last."""
        self._unasked: list[tuple[str, Turn]] = []
        """The calls that only a tool step has shown, each with its trace."""
        self._parallel: dict[Clue, Turn] = {}
        """The answer that holds each call, for the answers that made several calls at once."""

    def flattened(self) -> tuple[list[Json], dict[str, int]]:
        messages, places = list(self._system), {}
        for turn in self._turns:
            places.update(dict.fromkeys(turn.steps, len(messages)))
            messages += [turn.message, *(turn.results[index] for index in sorted(turn.results))]
        return messages, places

    def extend(self, messages: list[Json]) -> None:
        self._turns += map(Turn, messages)

    def conclude(self, run: Step) -> None:
        """Add the output of a whole run, for a trace in which no model step gave an answer."""
        whole = len(run.outputs) > 1 and run.outputs[0]["role"] != "assistant"
        messages = self._with_tool_results(run)
        inputs, outputs = (messages, []) if whole else ([], messages)
        self.add_model(Step("", "model", run.trace, inputs=inputs, outputs=outputs))

    def _with_tool_results(self, run: Step) -> list[Json]:
        """Return a run's output, with each call that a tool step also showed moved into it."""
        shown = [turn for trace, turn in self._unasked if trace == run.trace]
        self._unasked = []
        moved: set[int] = set()
        index = CallIndex((same_call_clues(calls_of(turn.message)[0]) for turn in shown), moved)
        has_results = any(message["role"] == "tool" for message in run.outputs)
        messages = []
        for message in run.outputs:
            messages.append(message)
            for call in calls_of(message):
                if (place := index.first_open(*same_call_clues(call))) is not None:
                    moved.add(place)
                    result = {**shown[place].results[0], "tool_call_id": call.get("id")}
                    messages += [] if has_results else [result]
        if gone := {shown[place] for place in moved}:
            start = len(self._turns)
            for _ in gone:  # They are near the end, so the transcript is searched from there.
                start -= 1
                while self._turns[start] not in gone:
                    start -= 1
            self._turns[start:] = [turn for turn in self._turns[start:] if turn not in gone]
        return messages

    def add_model(self, step: Step) -> None:
        last = self._last
        is_copy = _within(step, last) and step.inputs == last.inputs and bool(last.outputs)
        if is_copy or self._inside_a_tool(step):
            return  # A second instrumentation of one call, or an agent that a tool ran.
        self._system = self._system or step.system
        at = self._align(step) if step.inputs else len(self._turns)
        if step.inputs:
            self._last, self._after_last = step, at
        answers = self._turns_of(step.outputs)
        if not answers:
            return
        answers[0].steps.append(step.id)
        if at < len(self._turns) and self._turns[at].key == answers[0].key:
            self._turns[at].steps.append(step.id)
            return
        if not step.inputs and self._turns and self._continues(answers[0]):
            earlier, later = self._turns.pop(), answers[0]
            earlier.steps += later.steps
            answers[0] = Turn(as_one([earlier.message, later.message]), steps=earlier.steps)
        for answer in answers:
            answer.provisional = True
            if len(calls := calls_of(answer.message)) > 1:
                self._parallel.update(dict.fromkeys(map(call_identity, calls), answer))
        # The same history under other instructions is a router or a title, and not a retry.
        is_aside = step.system != last.system and step.inputs == last.inputs
        self._replace_from(len(self._turns) if is_aside else at, answers)

    def add_subagent(self, step: Step) -> None:
        """File a subagent's step under the call that ran it. The user saw none of its messages."""
        if parent := next((t for t in reversed(self._turns) if calls_of(t.message)), None):
            parent.steps.append(step.id)

    def add_tool(self, step: Step) -> None:
        """Give a tool's result to the call that it answers, or add the call if none is known."""
        call, result = calls_of(step.inputs[0])[0], step.outputs[0]
        nested = self._inside_a_tool(step)
        answers = list(takewhile(lambda t: t.message["role"] != "user", self._turns[:-9:-1]))
        by_id, by_name = ("id", str(call["id"])), ("name", call["function"]["name"])
        same_id = any(by_id in turn.without_result for turn in answers)
        # A tool's span may be named after the function, and not as the model knows the tool.
        loose = [] if nested else [by_name, *filter(itemgetter(1), [call_arguments(call)])]
        clues = [by_id] if same_id else [call_meaning(call), *loose]
        for clue, turn in product(clues, answers):
            if (index := turn.without_result.first_open(clue)) is not None:
                turn.answer(index, result)
                break
        else:
            if same_id or nested or not self._turns:
                return
            id = call["id"] or f"call_{step.id[-12:]}"
            self._turns.append(Turn({**step.inputs[0], "tool_calls": [{**call, "id": id}]}))
            self._turns[-1].answer(0, result)
            self._unasked.append((step.trace, self._turns[-1]))
        if (step.end or 0) >= (self._longest_tool.get(step.trace, step).end or 0):
            self._longest_tool[step.trace] = step

    def _inside_a_tool(self, step: Step) -> bool:
        return step.trace in self._longest_tool and _within(step, self._longest_tool[step.trace])

    def _continues(self, answer: Turn) -> bool:
        """Return whether an answer only adds calls to the answer before it."""
        previous = self._turns[-1]
        has_room = len(calls_of(previous.message)) < _MOST_JOINED
        is_open = previous.provisional and not previous.results and has_room
        return is_open and bool(calls_of(answer.message)) and not text_of(answer.message)

    def _turns_of(self, messages: list[Json]) -> list[Turn]:
        """Group messages into turns. Leading results answer the transcript's last calls."""
        turns: list[Turn] = []
        for message in with_calls_joined(messages):
            earlier = turns or self._turns
            owner = earlier[-1] if earlier and message["role"] == "tool" else None
            index = owner.unconfirmed.first_open(*result_clues(message)) if owner else None
            if owner and index is not None:
                owner.answer(index, message)
                owner.confirmed.add(index)
            elif turns and self._is_rest_of(turns[-1], message):
                last = turns.pop()
                joined = as_one([last.message, message])
                turns.append(Turn(joined, results=last.results, confirmed=last.confirmed))
            elif turns or not (owner and calls_of(owner.message)):
                turns.append(Turn(message))
        return turns

    def _is_rest_of(self, turn: Turn, message: Json) -> bool:
        """Return whether a history has split one answer's calls, to put each beside its result."""
        earlier, later = calls_of(turn.message), calls_of(message)
        if not (self._parallel and earlier and later) or len(earlier) >= _MOST_JOINED:
            return False
        answer = self._parallel.get(call_identity(later[0]))
        if not answer or answer is not self._parallel.get(call_identity(earlier[0])):
            return False
        return len(earlier) < len(calls_of(answer.message))

    def _align(self, step: Step) -> int:
        """Add what is new in a step's history, and return the position after that history."""
        known, inputs, last = self._turns, step.inputs, self._last
        grows = last.inputs and len(inputs) > len(last.inputs) == shared_length(last.inputs, inputs)
        if grows and inputs[len(last.inputs)]["role"] != "tool":
            at, turns = self._after_last, self._turns_of(inputs[len(last.inputs) :])
        else:
            at, turns = self._anchored(self._turns_of(inputs), step)
        for matched, turn in enumerate(turns):
            if at == len(known) or known[at].key != turn.key:
                self._replace_from(at, turns[matched:])
                return len(known)
            known[at].confirm(turn)
            at += 1
        return at

    def _anchored(self, turns: list[Turn], step: Step) -> tuple[int, list[Turn]]:
        """Find where a trimmed or rewritten history meets the transcript.

        Return that position in the transcript, and the history's turns from there on.
        """
        known = self._turns
        answers = [i for i, turn in enumerate(turns) if turn.message["role"] == "assistant"]
        if not answers:
            # With no answer in it, this is either a retry or a new turn that carries no history.
            before = [
                turn.key for turn in known[max(0, self._after_last - len(turns)) : self._after_last]
            ]
            is_retry = step.trace == self._last.trace and before == [turn.key for turn in turns]
            return (self._after_last, []) if turns and is_retry else (len(known), turns)
        pairs = zip(known, turns, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0].key == pair[1].key, pairs))
        if shared in (len(known), len(turns)):
            return 0, turns
        # Match on the latest shared message. Answers are safer, since users often repeat a word.
        others = [i for i in range(answers[-1]) if turns[i].message["role"] == "user"]
        recent = range(max(0, len(known) - len(turns) - _TURNS_SEARCHED), len(known))
        places = {known[at].key: at for at in recent}
        for index in sorted(answers + others[-1:], reverse=True):
            if turns[index].key in places:
                return places[turns[index].key], turns[index:]
        return len(known), turns

    def _replace_from(self, at: int, turns: list[Turn]) -> None:
        """Append turns. They replace an unconfirmed answer, which was then retried or edited."""
        rest = range(at, len(self._turns))
        gives_way = (self._turns[i].provisional and not self._turns[i].results for i in rest)
        if turns[0].message["role"] == "assistant" and rest and all(gives_way):
            steps = self._turns[at].steps
            steps += [id for turn in (*self._turns[at + 1 :], turns[0]) for id in turn.steps]
            turns[0].steps = steps
            del self._turns[at:]
        self._turns += turns


def _within(step: Step, outer: Step) -> bool:
    if not (step.start and step.end and outer.start and outer.end) or step.trace != outer.trace:
        return False
    return outer.start <= step.start < outer.end and step.end <= outer.end
