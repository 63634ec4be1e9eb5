"""Signs that an imported conversation was misread, each with its likely cause."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from agentguard.messages import Json
from agentguard.traces.conversation import Conversation

_ENCODED = re.compile(r"""["\\\[{]+\s*["\\']+(?:role|messages|lc|toolCallId)["\\']+:|role='\w+' """)

SIGNS = {
    "empty": "no messages. Turn on content capture in the instrumentation, or export inputs and "
    "outputs too.",
    "nameless": "a tool call with no name. The source has the name in a field that is not known.",
    "uncalled": "a tool result that follows no call. The export may have left out the model's "
    "calls, or the start of the conversation.",
    "no user": "no user message. If users go by another role's name, give --role NAME=user. If "
    "their text is in another field, give --column request=PATH.",
    "no assistant": "several system messages and no assistant message. If the assistant is called "
    "system, give --role system=assistant.",
    "no text": "no text in any message. Name the field that holds it with --column text=KEY.",
    "encoded": "a message whose text is itself encoded messages. If a field holds a whole "
    "conversation, name it with --column messages=PATH.",
}
"""What a conversation with each sign has, and what the user can do about it."""


def signs_in(messages: list[Json]) -> set[str]:
    """Return the keys of the SIGNS that a conversation shows."""
    if not messages:
        return {"empty"}
    signs, roles = set(), [message["role"] for message in messages]
    open_calls, has_text = 0, False
    for role, message in zip(roles, messages, strict=True):
        content = message.get("content")
        if role == "tool":
            open_calls -= 1
            if open_calls < 0:
                signs.add("uncalled")
        elif content:
            has_text = True
            if type(content) is str and content[0] in '"[{r' and _ENCODED.match(content):
                signs.add("encoded")
        for call in message.get("tool_calls") or ():
            open_calls, has_text = max(open_calls, 0) + 1, True
            if not call["function"]["name"]:
                signs.add("nameless")
    if "user" not in roles:
        signs.add("no user")
    if "assistant" not in roles and "system" in roles[1:] and "user" in roles[:-1]:
        signs.add("no assistant")
    if not has_text:
        signs.add("no text")
    return signs


class Misreads:
    """The conversations of one import that show each sign."""

    def __init__(self) -> None:
        self._ids: dict[str, dict[str, None]] = {sign: {} for sign in SIGNS}

    def check(self, conversations: Iterable[Conversation], gone: Iterable[str]) -> None:
        """Check conversations as they now stand, and forget the ids that are `gone`.

        A conversation that is still missing steps is checked again when the steps arrive.
        """
        found = {id: set[str]() for id in gone} | {
            c.id: signs_in(c.messages) for c in conversations
        }
        for sign, ids in self._ids.items():
            for id, signs in found.items():
                if sign in signs:
                    ids[id] = None
                elif ids:
                    ids.pop(id, None)

    def showing(self, sign: str) -> set[str]:
        """Return the ids of the conversations that show a sign."""
        return set(self._ids[sign])

    def warnings(self) -> Iterator[str]:
        """Yield a sentence for each sign that was seen, with a conversation that shows it."""
        for sign, ids in self._ids.items():
            example = repr(next(iter(ids), ""))
            if len(ids) == 1:
                yield f"the conversation {example} has {SIGNS[sign]}"
            elif ids:
                yield f"{len(ids):,} conversations, such as {example}, have {SIGNS[sign]}"
