"""Between conversations and token ids, for back ends that work on ids."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from agentguard.errors import InputError
from agentguard.messages import Action, Message, ToolCall
from agentguard.messages.markup import THINK
from agentguard.models.protocol import Prompt, Token
from agentguard.models.tool_prompt import alternating, for_template, tools_as_text

_MARK = "QzJ7xK"
_QUESTION = {"role": "user", "content": "?"}
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _MARK,
        "description": "?",
        "parameters": {"type": "object", "properties": {}},
    },
}
_LONGEST_CHARACTER = 8
_REMEMBERED_PIECES = 300_000


class Codec(Protocol):
    """A tokenizer, here or behind a server. A template's refusal is an `InputError`."""

    def render(
        self, messages: Sequence[Message], tools: Sequence[Message], *, open_reply: bool
    ) -> list[int]: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, batch: Sequence[Sequence[int]]) -> list[str]: ...


class TokenizerCodec:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Some tokenizers drop the space before a first word, so decoding starts after this.
        self._anchor = self.encode("a")

    def render(
        self, messages: Sequence[Message], tools: Sequence[Message], *, open_reply: bool
    ) -> list[int]:
        from jinja2 import TemplateError

        try:
            text = self._tokenizer.apply_chat_template(
                messages, tools=tools or None, add_generation_prompt=open_reply, tokenize=False
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None
        return self.encode(text)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, batch: Sequence[Sequence[int]]) -> list[str]:
        anchor, *texts = (
            self._tokenizer.decode([*self._anchor, *ids], clean_up_tokenization_spaces=False)
            for ids in [(), *batch]
        )
        return [text[len(anchor) :] for text in texts]


class ChatFormat:
    def __init__(self, codec: Codec, context: int) -> None:
        self.codec = codec
        self.context = context
        self._pieces: dict[tuple[int, ...], str] = {}

    def prompt_ids(self, prompt: Prompt) -> tuple[list[int], list[int]]:
        """The prompt, and the tokens that the reply is made to begin with."""
        ids = self._render(prompt)
        if len(ids) >= self.context:
            raise InputError(
                f"The prompt has {len(ids)} tokens, but the model's context holds {self.context}: "
                "shorten the history or the tools, or use a model with a longer context."
            )
        if prompt.tool_choice not in (None, "none"):
            name = _MARK if prompt.tool_choice == "required" else prompt.tool_choice
            opening = self.reply_text(Action(tool_calls=[ToolCall(name=_MARK)]))
            opening = opening[: opening.index(_MARK)]
            return ids, self.codec.encode(opening if name == _MARK else f"{opening}{name}")
        # A think block that the template opens belongs to the reply, or it would read as words.
        split = len(ids) - self._opened_thought
        return ids[:split], ids[split:]

    def scoring_ids(
        self, prompt: Prompt, actions: Sequence[Action]
    ) -> tuple[list[int], list[list[int]]]:
        """A prompt and the actions as replies to it, shortened to fit the context.

        The system messages and the first user message stay. The oldest turns after them go
        first, and if that is not enough, the middle of what is left.
        """
        replies = [self.codec.encode(self.reply_text(action)) for action in actions]
        room = self.context - max(map(len, replies)) - 1
        if room < 2:
            raise InputError("A candidate is longer than the scorer's context: use a larger one.")
        roles = [message["role"] for message in prompt.messages]
        head = roles.index("user") + 1 if "user" in roles else 1
        cuts = [head, *(i for i in range(head + 1, len(roles)) if roles[i] == "assistant")]

        def without_turns(cut: int) -> list[int]:
            kept = [*prompt.messages[:head], *prompt.messages[cut:]]
            return self._render(replace(prompt, messages=kept))

        ids = without_turns(head)
        if len(ids) > room:
            fitting = bisect_left(cuts, True, key=lambda cut: len(without_turns(cut)) <= room)
            ids = without_turns(cuts[min(fitting, len(cuts) - 1)])
        if len(ids) > room:
            ids = ids[: room // 2] + ids[room // 2 - room :]
        return ids[: len(ids) - self._opened_thought], replies

    def reply_text(self, action: Action) -> str:
        """The action as this model would write it."""
        if not action.tool_calls:
            return action.content
        reply = for_template(action.to_message())
        if not self._knows_tools:
            return str(tools_as_text([reply], ())[0]["content"])
        asked = self._text([_QUESTION], open_reply=True)
        answered = self._text([_QUESTION, reply])
        shared = os.path.commonprefix([asked, answered])  # noqa: RUF071 (these are not paths)
        return answered[len(shared) :].removesuffix(self.turn_end)

    def piece(self, held: tuple[int, ...], token: int) -> tuple[str, tuple[int, ...]]:
        """A token's text, and the tokens held back because they end inside a character."""
        ids = (*held, token)
        text = self.text(ids)
        if text.endswith("\ufffd") and len(ids) < _LONGEST_CHARACTER:
            return "", ids
        return text, ()

    def given_tokens(self, ids: Sequence[int]) -> list[Token]:
        """Tokens that the model was handed, and so cannot doubt."""
        tokens: list[Token] = []
        held: tuple[int, ...] = ()
        for token in ids:
            text, held = self.piece(held, token)
            tokens.append(Token(token, text, 0.0))
        return tokens

    def text(self, ids: tuple[int, ...]) -> str:
        text = self._pieces.get(ids)
        return self.learn([ids])[0] if text is None else text

    def learn(self, runs: Iterable[tuple[int, ...]]) -> list[str]:
        """Decode runs of tokens in one go, and remember them."""
        runs = list(runs)
        if len(self._pieces) > _REMEMBERED_PIECES:
            self._pieces = {}
        pieces = self._pieces
        if new := list({run for run in runs if run not in pieces}):
            pieces.update(zip(new, self.codec.decode(new), strict=True))
        return [pieces[run] for run in runs]

    @cached_property
    def turn_end(self) -> str:
        return self._text([_QUESTION, {"role": "assistant", "content": _MARK}]).split(_MARK)[-1]

    def _render(self, prompt: Prompt) -> list[int]:
        messages = [for_template(message) for message in prompt.messages]
        tools = [] if prompt.tool_choice == "none" else prompt.tools.definitions
        if not self._knows_tools:
            messages = alternating(tools_as_text(messages, tools), system_role=self._knows_system)
            tools = []
        return self.codec.render(messages, tools, open_reply=True)

    def _text(
        self, messages: Sequence[Message], tools: Sequence[Message] = (), open_reply: bool = False
    ) -> str:
        return self.codec.decode([self.codec.render(messages, tools, open_reply=open_reply)])[0]

    def _shows_mark(self, messages: Sequence[Message], tools: Sequence[Message] = ()) -> bool:
        try:
            return _MARK in self._text(messages, tools, open_reply=True)
        except InputError:
            return False

    @cached_property
    def _knows_tools(self) -> bool:
        return self._shows_mark([_QUESTION], [_PROBE_TOOL])

    @cached_property
    def _knows_system(self) -> bool:
        return self._shows_mark([{"role": "system", "content": _MARK}, _QUESTION])

    @cached_property
    def _opened_thought(self) -> int:
        """How many of a prompt's last tokens open a think block."""
        tail = self.codec.render([_QUESTION], (), open_reply=True)[-6:]
        endings = self.codec.decode([tail[-count:] for count in range(1, len(tail) + 1)])
        return next((count for count, text in enumerate(endings, 1) if text.strip() == THINK), 0)
