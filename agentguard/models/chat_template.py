"""Learning from a model's chat template how the model writes thoughts, words and tool calls.

The template renders a few small conversations in which every name and value is a unique mark. The
text between the marks is the model's syntax. A syntax is used only if it reads back a call that
the template wrote.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Action, Message, Toolbox, ToolCall
from agentguard.messages.markup import CALL_MARKER, find_calls
from agentguard.messages.syntax import (
    ANY_NAME,
    END_THINK,
    MARKER,
    THINK,
    UNIT,
    ArgumentSyntax,
    CallSyntax,
    ReplySyntax,
)
from agentguard.models.tool_prompt import (
    JsonCalls,
    alternating,
    calls_as_text,
    for_template,
    one_call_per_turn,
    results_as_text,
    tools_as_text,
    with_short_ids,
)

logger = logging.getLogger("agentguard")

Render = Callable[[Sequence[Message], Sequence[Message], bool], str]
"""Takes messages, tools and whether to open the assistant's reply, and returns the text."""

_ASKED, _WORDS, _THOUGHT, _TOOL, _KEY, _OTHER_KEY, _TEXT = (f"QzJ7xK{n}" for n in "PQRSTUV")
_ID, _OTHER_ID, _NUMBER = "QzJ7xKxW1", "QzJ7xKxW2", 735791
_QUESTION = {"role": "user", "content": _ASKED}
_THOUGHT_FIELDS = ("reasoning", "reasoning_content", "thinking")
_SYSTEM = {"role": "system", "content": _THOUGHT}
_TEXT_SCHEMA = {"type": "string", "description": "?"}
_PARAMETERS = {"type": "object", "properties": {"text": _TEXT_SCHEMA}, "required": ["text"]}
_TOOLBOX = Toolbox([{"name": _TOOL, "description": "?", "parameters": _PARAMETERS}])
_HARD_ARGUMENTS = {
    "text": "7, (8) & <9>\nor 10",
    "n": -1.5,
    "flag": True,
    "list": ["a b", {"c": 2}],
}


class ChatTemplate:
    """What one model's chat template can express, and the syntax that the model writes.

    `render` applies the template. `has_parser` says that the back end can read the model's calls
    by other means, so the template's own format is kept even if its syntax cannot be learned.
    """

    def __init__(self, render: Render, *, has_parser: bool = False) -> None:
        self._render = render
        self._tools: Sequence[Message] = ()
        bare_prompt = render([_QUESTION], (), True)
        tool_prompt = self._try([_QUESTION], _TOOLBOX.definitions, open_reply=True)
        self._shows_tools = _TOOL in tool_prompt
        # Probe with a final assistant turn: some templates drop the system message in that case.
        self._shows_system = _THOUGHT in self._try([_SYSTEM, _QUESTION, _said()])
        self._tools = _TOOLBOX.definitions if self._shows_tools else ()
        self._reply_prompt = (tool_prompt if self._tools else bare_prompt).rpartition(_ASKED)[2]
        self.turn_end = self._try([_QUESTION, _said("assistant")]).rpartition(_WORDS)[2]
        """The text that ends an assistant's turn."""
        self.syntax = self._learn_thoughts_and_words()
        self.mentions_thoughts = THINK in bare_prompt or _THOUGHT in self._with_thought(_said())
        self._json_calls: JsonCalls | None = None
        """How to write calls into a message's text, if the template does not write them."""
        self._call_instructions = ""
        """The template's instructions for calling tools, if a system message makes it omit them."""
        self._one_call_per_turn = self._needs_short_ids = False
        if not self._shows_tools:
            self._json_calls = JsonCalls()
        elif _TOOL in self._turn(_calling({})):
            self._adopt_written_calls(has_parser)
        else:
            self._adopt_described_calls(bare_prompt, tool_prompt)
        result = {**_said("tool"), "tool_call_id": _ID}
        self._shows_results = _WORDS in self._try([_QUESTION, _calling({}), result], self._tools)

    def fit(
        self, messages: Sequence[Message], tools: Sequence[Message]
    ) -> tuple[Sequence[Message], Sequence[Message]]:
        """Rewrite messages and tools so that the template neither drops nor rejects any of them."""
        turns = [for_template(message) for message in messages]
        if not self._shows_tools:
            return alternating(tools_as_text(turns, tools), system_role=self._shows_system), ()
        if self._call_instructions and tools and turns[0]["role"] == "system":
            turns[0]["content"] += f"\n\n{self._call_instructions}"
        if not self._shows_system:
            roles = [turn["role"] for turn in turns]
            end = roles.index("user") + 1 if "user" in roles else 0
            if set(roles[:end]) == {"system", "user"}:
                turns[:end] = alternating(turns[:end], system_role=False)
        if self._json_calls:
            turns = calls_as_text(turns, self._json_calls)
        if self._one_call_per_turn:
            turns = one_call_per_turn(turns)
        if self._needs_short_ids:
            turns = with_short_ids(turns)
        return turns if self._shows_results else results_as_text(turns), tools

    def write(self, action: Action) -> str:
        """Return the action as this model would write it, without a thought."""
        if not action.tool_calls:
            return self.syntax.words_start + action.content
        turns = [for_template(action.to_message())]
        if self._json_calls:
            return str(calls_as_text(turns, self._json_calls)[0]["content"])
        turns = one_call_per_turn(turns) if self._one_call_per_turn else turns
        return "".join(map(self._reply, with_short_ids(turns)))

    def call_opening(self) -> str:
        """Return what the model writes before the name of the first tool that it calls."""
        return self.write(Action(tool_calls=[ToolCall(name=_TOOL)])).partition(_TOOL)[0]

    def _try(
        self, messages: Sequence[Message], tools: Sequence[Message] = (), open_reply: bool = False
    ) -> str:
        """Render the messages, or return "" if the template rejects them."""
        try:
            return self._render(messages, tools, open_reply)
        except InputError:
            return ""

    def _turn(self, message: Message) -> str:
        """Return all that the template writes after the question, when this message answers it."""
        return self._try([_QUESTION, message], self._tools).rpartition(_ASKED)[2]

    def _with_thought(self, message: Message) -> str:
        return self._turn({**message, **dict.fromkeys(_THOUGHT_FIELDS, _THOUGHT)})

    def _reply(self, message: Message) -> str:
        """Return what the model writes in a turn, without an empty thought or the end marker."""
        reply = _split_shared(self._turn(message), self._reply_prompt)[1]
        before, end, after = reply.partition(self.syntax.thought_end)
        if end and not MARKER.sub("", before.replace(self.syntax.thought_start, "")).strip():
            reply = after.lstrip()
        return reply.rstrip().removesuffix(self.turn_end.strip())

    def _learn_thoughts_and_words(self) -> ReplySyntax:
        syntax = ReplySyntax()
        # Some templates show a thought only in a turn that makes a call.
        for message, mark in ((_said(), _WORDS), (_calling({}), _TOOL)):
            before, found, after = self._with_thought(message).partition(_THOUGHT)
            if not found or END_THINK in after:
                continue
            plain = self._turn(message).partition(mark)[0]
            header = _split_shared(plain, self._reply_prompt)[0]
            start = _split_shared(before, header)[1].strip()
            end = after.partition(mark)[0].removesuffix(plain[len(header) :].lstrip()).strip()
            if start and end:
                syntax = ReplySyntax(start, end)
                break
        before_words = _split_shared(self._turn(_said()), self._reply_prompt)[1]
        words_start = before_words.partition(_WORDS)[0].rpartition(syntax.thought_end)[2].strip()
        if _WORDS not in before_words or not MARKER.search(words_start):
            return syntax
        words_end = MARKER.search(self.turn_end)
        return replace(syntax, words_start=words_start, words_end=words_end[0] if words_end else "")

    def _adopt_described_calls(self, bare_prompt: str, tool_prompt: str) -> None:
        """Use the call format that the template describes to the model but never writes itself."""
        found = CALL_MARKER.search(tool_prompt)
        if not found or not (marker := found[0]):
            self._shows_tools, self._json_calls = False, JsonCalls()
            return
        closing = f"</{marker[1:]}"
        if closing in tool_prompt:
            self._json_calls = JsonCalls(f"{marker}\n", f"\n{closing}", listed=False)
        else:
            self._json_calls = JsonCalls(marker, "")
        if marker not in self._try([_SYSTEM, _QUESTION], self._tools, open_reply=True):
            line = next(line for line in tool_prompt.splitlines() if marker in line)
            sentences = re.split(r"(?<=\.) ", line.removesuffix(self.turn_end.strip()))
            self._call_instructions = " ".join(s for s in sentences if s not in bare_prompt)

    def _adopt_written_calls(self, has_parser: bool) -> None:
        """Learn the syntax of the calls that the template writes, and check it on a hard call."""
        self._one_call_per_turn = self._turn(_calling({}, {_KEY: _NUMBER})).count(_KEY) == 0
        self._needs_short_ids = not self._turn(_calling({}, id=f"call_{_ID}"))
        self.syntax = replace(self.syntax, calls=self._learn_calls())
        calls = [ToolCall(name=_TOOL, arguments=given) for given in (_HARD_ARGUMENTS, {})]
        text = self.write(Action(tool_calls=calls))
        markup = find_calls(text, 0, _TOOLBOX, self.syntax)
        if has_parser or (markup and [written.call for written in markup.calls] == calls):
            return
        logger.warning(
            "This model's chat template writes tool calls in a form that agentguard cannot read "
            "(%r). The system prompt will ask the model for JSON calls instead.",
            text.replace(_TOOL, "NAME"),
        )
        self._shows_tools, self._json_calls = False, JsonCalls()

    def _learn_calls(self) -> CallSyntax | None:
        numbers = dict.fromkeys((_KEY, _OTHER_KEY), _NUMBER)
        of_numbers = self._pieces(_calling(numbers))
        of_texts = self._pieces(_calling(dict.fromkeys(numbers, _TEXT)))
        if len(of_numbers) != 6 or len(of_texts) != 6:
            return None
        opening, to_key, to_value, to_next_key, _, ending = of_numbers
        arguments, shared = None, "}"
        if re.search(r'\{\s*"$', to_key) and to_value.strip() == '":':
            after_name = to_key[: to_key.rindex("{")]
        else:
            after_name, first_key = _split_shared(to_key, self._pieces(_calling({}))[-1])
            shared, next_key = _split_shared(to_next_key, ending)
            arguments = ArgumentSyntax(first_key, next_key, to_value, shared)
            if not shared:
                quote = MARKER.search(of_texts[2].removeprefix(to_value))
                arguments = replace(arguments, quote=quote[0] if quote else "")
            elif of_texts[2] != to_value:
                arguments = replace(arguments, before_text=of_texts[2])
        call_end, between, closing = _split_shared(ending, shared)[1], None, ""
        if not self._one_call_per_turn:
            to_next_name = self._reply(_calling(numbers, numbers)).split(str(_NUMBER))[2]
            to_next_name = _split_shared(_without_ids(to_next_name.partition(_TOOL)[0]), shared)[1]
            shared_end, closing = _split_shared(call_end, to_next_name)
            call_end, between = shared_end, _split_shared(to_next_name, shared_end)[1]
            if between.strip() == opening.strip():
                closing = ""  # Each call stands alone, so nothing has to close the list.
        return CallSyntax(opening.strip(), after_name, call_end, between, closing, arguments)

    def _pieces(self, message: Message) -> list[str]:
        """Return the fixed text of a call: the pieces around its name, keys and values."""
        opening, _, rest = _without_ids(self._reply(message)).partition(_TOOL)
        marks = "|".join([_KEY, _OTHER_KEY, _TEXT, str(_NUMBER)])
        return [opening, *re.split(marks, rest.replace(_TOOL, ANY_NAME))]


def _said(role: str = "assistant") -> Message:
    return {"role": role, "content": _WORDS}


def _calling(*arguments: Mapping[str, Any], id: str = _ID) -> Message:
    """Return an assistant's message with one call for each set of arguments."""
    calls = [
        {"id": call_id, "type": "function", "function": {"name": _TOOL, "arguments": given}}
        for call_id, given in zip((id, _OTHER_ID), arguments, strict=False)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _without_ids(text: str) -> str:
    return text.replace(_ID, ANY_NAME).replace(_OTHER_ID, ANY_NAME)


def _split_shared(text: str, other: str) -> tuple[str, str]:
    """Return the start that `text` shares with `other`, in whole `UNIT`s, and the rest of it."""
    end = 0
    for unit, other_unit in zip(UNIT.finditer(text), UNIT.findall(other), strict=False):
        if unit[0] != other_unit:
            break
        end = unit.end()
    return text[:end], text[end:]
