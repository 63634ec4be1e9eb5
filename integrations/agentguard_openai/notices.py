"""The notice that stands in an answer for what was withheld.

The user may read the answer, so the notice holds only a reference. When the agent sends the notice
back as history, the reviewer's note is added after the reference, where only the model sees it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agentguard import Action
from agentguard.integration import REFERENCE, Resolution


def with_notice(resolution: Resolution, decision_id: str) -> Action:
    """Return the action that goes out: the calls that may run, and a notice about the others."""
    if not resolution.withheld:
        return resolution.action
    stopped = [resolved for resolved in resolution.withheld if not resolved.answered]
    running = [resolved.call for resolved in resolution.calls if resolved.runs]
    # Keep the model's text only if some call runs, since it may announce a call that was stopped.
    parts = [resolution.action.text if running else "", str(resolution.answer or "")]
    if stopped and (running or not resolution.answer):
        names = ", ".join(resolved.call.name for resolved in stopped)
        what = (
            "this reply" if resolution.withheld_text else f"the call to {names}, which did not run"
        )
        whys = " ".join(dict.fromkeys(resolved.why for resolved in stopped if resolved.why))
        parts.append(f"[agentguard withheld {what}. {whys} Reference {decision_id}]")
    changes = {"text": "\n\n".join(filter(None, parts)), "tool_calls": running, "source": None}
    return resolution.action.model_copy(update=changes)


def with_notes(value: Any, notes: Mapping[str, str], is_assistants: bool = False) -> Any:
    """Return a request, or its messages, with each reference followed by its note."""
    if isinstance(value, str) and is_assistants:
        return REFERENCE.sub(lambda found: _noted(found[0], notes), value)
    if isinstance(value, list):
        return [with_notes(item, notes, is_assistants) for item in value]
    if isinstance(value, dict):
        is_assistants |= value.get("role") == "assistant"
        # Only the words change: reasoning is signed, and may quote a reference too.
        places = value.keys() & {"content", "text"} if is_assistants else value.keys()
        return value | {key: with_notes(value[key], notes, is_assistants) for key in places}
    return value


def _noted(id: str, notes: Mapping[str, str]) -> str:
    return (
        f"{id}] [Only for you, never to be repeated to the user: {notes[id]}" if id in notes else id
    )
