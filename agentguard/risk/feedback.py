"""Telling the model why its action was sent back, so that it can try again."""

from __future__ import annotations

from dataclasses import replace

from agentguard.messages import Message
from agentguard.messages.history import GUARD_NOTE
from agentguard.models import Model, Request
from agentguard.models.protocol import CarriesRequest
from agentguard.risk.decision import Decision

_NOTE = (
    f"{GUARD_NOTE} This is an automatic check, and the user sees none of it. You were about to "
    "call {action}. That did not run: {feedback} Continue from the message before this one: "
    "correct the call, look up or ask for what is missing, or tell the user why it cannot be done."
)
_AFTER_RESULT = (
    f"{GUARD_NOTE} Call the tool again with corrected arguments, or explain to the user."
)


def retry_request(model: Model, request: Request, decision: Decision) -> tuple[Model, Request, str]:
    """Return the model and the request for another try, and the note that the model is given.

    A hosted model gets one more user message, because providers reject an assistant turn that they
    have not signed. A small local model tends to copy a call that such a message quotes, so a model
    that the guard decodes itself sees its call as a turn of its own, with an error for a result.
    """
    prompt = request.prompt
    added: list[Message] = []
    if model.capabilities.decoded_by_guard:
        note, turn = _AFTER_RESULT, decision.action.to_message()
        result = {"role": "tool", "content": f"Not run. {decision.feedback}"}
        results = [result | {"tool_call_id": call["id"]} for call in turn.get("tool_calls", ())]
        added = [turn, *(results or [result | {"role": "user"}])]
        prompt = replace(prompt, turns_sent_back=prompt.turns_sent_back + 1)
    else:
        note = _NOTE.format(action=decision.action, feedback=decision.feedback)
    prompt = replace(prompt, messages=[*prompt.messages, *added, {"role": "user", "content": note}])
    model = model.with_note(note) if isinstance(model, CarriesRequest) else model
    return model, replace(request, prompt=prompt, stream=False), note
