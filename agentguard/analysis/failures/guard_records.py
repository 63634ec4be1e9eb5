"""Finding symptoms in the guard's records: broken rules, reviewers' verdicts and wrong audits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from agentguard.analysis.failures.symptoms import Symptom
from agentguard.messages import ToolCall
from agentguard.reviews.verdicts import Verdict
from agentguard.risk import Decision
from agentguard.store import issues
from agentguard.store.database import Database
from agentguard.traces.conversation import plain

_RULE = "rule:"
_Found = tuple[str, str, str]
"""A symptom's kind, tool and detail."""


def recorded_symptoms(
    database: Database, agent: str | None, last_messages: Mapping[str, int]
) -> dict[str, list[Symptom]]:
    """Return the symptoms of each conversation in `last_messages`, which has its last index."""
    found: list[tuple[str, str, _Found]] = []
    for id, body in issues.steps_with_broken_rules(database, agent):
        tries = [body, *body.get("attempts", ())]
        names = (signal["name"] for own in tries for signal in own.get("signals", ()))
        rules = {name.removeprefix(_RULE) for name in names if name.startswith(_RULE)}
        found += [(id, body["id"], ("broken_rule", "", rule)) for rule in sorted(rules)]
    for row in issues.adverse_reviews(database, agent):
        found += [(row.conversation, row.decision["id"], own) for own in _of_review(row)]
    found = [entry for entry in found if entry[0] in last_messages]
    places = issues.places_of_steps(database, {id for id, _, _ in found})
    symptoms = defaultdict(list)
    for id, step, (kind, tool, detail) in found:
        place = places.get(step, last_messages[id])
        symptoms[id].append(Symptom(kind, place, plain(tool), plain(detail)))
    return symptoms


def _of_review(row: Any) -> Iterator[_Found]:
    decision = Decision.model_validate(row.decision)
    if row.verdict is None:
        taken = decision.observed or decision.action
        yield from (("wrong_action", call.name, "") for call in taken.tool_calls)
        return
    verdict, proposed = Verdict.model_validate(row.verdict), decision.action.tool_calls
    for index in row.turned_down or () if proposed else ():
        call, chosen = proposed[index], _chosen_instead(decision, verdict, index)
        if chosen is None or chosen.name != call.name:
            yield "rejected_call", call.name, ""
            continue
        for name in sorted(call.arguments.keys() | chosen.arguments.keys()):
            if call.arguments.get(name) != chosen.arguments.get(name):
                yield "corrected_argument", call.name, name


def _chosen_instead(decision: Decision, verdict: Verdict, index: int) -> ToolCall | None:
    """Return the call that the reviewer put in place of the proposed one, if there is any."""
    call = decision.action.tool_calls[index]
    if verdict.type == "pick" or verdict.replacement:
        action = verdict.replacement or decision.candidates[verdict.index or 0].action
        others = [c for c in action.tool_calls if c not in decision.action.tool_calls]
        return next((other for other in others if other.name == call.name), None)
    own = verdict.by_call(decision).get(index)
    # An edit's arguments are stored only once the agent has collected the verdict.
    return own.applied_to(call) if own and own.arguments is not None else None
