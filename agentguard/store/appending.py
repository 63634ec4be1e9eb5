"""Appending a guard's step to its conversation, without reading or rewriting what came before.

Most steps repeat the history and the answer of the step before them, and add a few messages. A
conversation's *tip* describes its latest step well enough to recognise such a step, which then
becomes one row of the table `appended`. Any other step, such as a retry or one with a trimmed
history, goes to `IngestBatch`, which assembles the conversation anew and absorbs those rows.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from agentguard.messages import Json
from agentguard.store.analyses import mark_ongoing
from agentguard.store.conversations import opening_of
from agentguard.store.database import rows_in
from agentguard.store.schema import appended, conversations
from agentguard.store.step_format import pack
from agentguard.traces.assembler import assemble
from agentguard.traces.conversation import Step, as_id, digest
from agentguard.traces.prefixes import HashedPrefix
from agentguard.traces.turns import is_same_turn

_MOMENT = 1e-3
_PLACEHOLDER = {"role": "user", "content": "The history up to the tip."}


class Tip(NamedTuple):
    """The latest step that a guard recorded in a conversation.

    `history`, `last_input`, `system` and `tools` are digests. `length` is the history's length.
    `is_open` says that the conversation's messages end with this step's last input and answer.
    """

    length: int
    history: str
    last_input: str
    system: str
    tools: str
    answer: Json
    start: float
    end: float
    is_open: bool

    @classmethod
    def of(cls, step: Step, is_open: bool, tools: str | None = None) -> Tip | None:
        """Describe a step, if a guard recorded it. `tools` is their digest, if it is known."""
        if not (inputs := _hashed(step)):
            return None
        return cls(
            length=len(inputs),
            history=inputs.digests[len(inputs)],
            last_input=digest(inputs[-1]),
            system=digest(step.system) if step.system else "",
            tools=tools or digest(step.tools),
            answer=step.outputs[0],
            start=step.start or 0,
            end=step.end or 0,
            is_open=is_open,
        )

    def is_start_of(self, step: Step) -> bool:
        """Return whether the step's history begins with this tip's history."""
        inputs = _hashed(step)
        return len(inputs) >= self.length and inputs.digests[self.length] == self.history

    def precedes(self, step: Step) -> bool:
        """Return whether the step's history, even a trimmed one, shows that it came later."""
        if self.is_start_of(step):
            return True
        inputs = step.inputs
        answers = (at for at in range(len(inputs) - 1, 0, -1) if inputs[at]["role"] == "assistant")
        if not (at := next(answers, 0)):
            return False
        return is_same_turn(inputs[at], self.answer) and digest(inputs[at - 1]) == self.last_input


def _hashed(step: Step) -> HashedPrefix:
    """Return the step's history if a guard recorded it, and else an empty history."""
    inputs: object = step.inputs
    return inputs if isinstance(inputs, HashedPrefix) else HashedPrefix([], 0, [""])


def tip_after(steps: list[Step], messages: list[Json], places: dict[str, int]) -> Tip | None:
    """Return the tip of a conversation that has just been assembled from these ordered steps."""
    if not (tip := Tip.of(last := steps[-1], is_open=False)):
        return None
    is_open = (
        places.get(last.id) == len(messages) - 1 > 0
        and messages[-1] == tip.answer
        and is_same_turn(messages[-2], last.inputs[-1])
        and all(step.kind in ("model", "subagent") for step in steps)
    )
    return tip._replace(is_open=is_open)


def append_steps(connection: Connection, steps: Iterable[Step]) -> list[Step]:
    """Append the steps that simply continue their conversations, and return the others.

    The steps must be in the order in which they were recorded. If a step's clock is behind that of
    the step that it continues, as another host's may be, the step's times are moved forward.
    """
    by_id: dict[str, list[Step]] = {}
    others: list[Step] = []
    for step in steps:
        (by_id.setdefault(as_id(step.session), []) if step.session else others).append(step)
    rows = rows_in(connection, select(conversations), conversations.c.id, by_id)
    summaries = {row.id: row._asdict() for row in rows if row.named and row.tip}
    parts: list[Json] = []
    tool_digests: dict[int, str] = {}  # Most steps share one list of tools.
    for name, own in by_id.items():
        tip = Tip(*summaries[name]["tip"]) if name in summaries else None
        for step in own:
            if tip and (step.start or 0) <= tip.start and tip.precedes(step):
                lag = tip.end + _MOMENT - (step.start or 0)
                step.start, step.end = tip.end + _MOMENT, (step.end or 0) + lag
            if id(step.tools) not in tool_digests:
                tool_digests[id(step.tools)] = digest(step.tools)
            new = Tip.of(step, False, tool_digests[id(step.tools)])
            if tip and new and (part := _part(tip, new, step)):
                tip, summary = new._replace(is_open=True), summaries[name]
                parts.append(part | {"conversation": name, "position": summary["size"]})
                summary |= _summary(summary, step, part["messages"]) | {"tip": tip}
            else:
                others.append(step)
                is_late = tip and (step.start or 0) < tip.start
                tip = tip._replace(is_open=False) if tip and is_late else new
    _save(connection, parts, summaries)
    return others


def _part(tip: Tip, new: Tip, step: Step) -> Json | None:
    """Return what a step adds to its conversation, or None if the step does more than add."""
    is_alike = step.kind == "model" and tip.is_open and bool(tip.system) == bool(new.system)
    if not (is_alike and tip.is_start_of(step) and new.length > tip.length):
        return None
    inputs = step.inputs[tip.length :]
    # The assembler decides what is new. It needs nothing from before the tip's answer for that.
    before = Step("", "model", inputs=[_PLACEHOLDER], outputs=[tip.answer])
    after = Step(step.id, "model", start=1, inputs=[_PLACEHOLDER, *inputs], outputs=step.outputs)
    (_, *messages), places = assemble([before, after])
    is_kept = inputs[0]["role"] == "assistant" and messages[0] == tip.answer
    is_last = places.get(step.id) == len(messages) > 1 and messages[-1] == new.answer
    if not (is_kept and is_last and is_same_turn(messages[-2], inputs[-1])):
        return None
    system = step.system if new.system != tip.system else []
    own = Step(step.id, "model", step.trace, step.start, step.end, system, inputs, step.outputs)
    return {
        "messages": messages[1:],
        "extras": {"tools": step.tools} if step.tools and new.tools != tip.tools else {},
        "steps": pack([own], messages, {}),
    }


def _summary(before: Json, step: Step, added: list[Json]) -> Json:
    ended = max(before["ended"] or 0, step.end or 0)
    return {
        "time": ended,
        "ended": ended,
        "version": as_id(step.version) if step.version else before["version"],
        "size": before["size"] + len(added),
        "opening": opening_of(added, before["opening"]),
    }


def _save(connection: Connection, parts: list[Json], summaries: dict[str, Any]) -> None:
    if not parts:
        return
    connection.execute(appended.insert(), parts)
    ids, names = {part["conversation"] for part in parts}, ("time", "ended", "version", "size")
    rows = [
        {"key": id} | {name: summaries[id][name] for name in (*names, "opening", "tip")}
        for id in ids
    ]
    connection.execute(conversations.update().where(conversations.c.id == bindparam("key")), rows)
    mark_ongoing(connection, ids)
