"""Converting between conversations and token ids, for the back ends that work on ids."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from agentguard.errors import InputError
from agentguard.messages import Action, Message
from agentguard.messages.markup import thought_end, visible_text
from agentguard.messages.syntax import END_THINK, THINK
from agentguard.models.chat_template import ChatTemplate
from agentguard.models.protocol import DEFAULT_MAX_TOKENS, Prompt, Token

THINKING_MAX_TOKENS = 8192
"""The default limit on a reply that may begin with a thought."""

_MAX_TOKENS_PER_CHARACTER = 8
_MAX_TOKENS_PER_MARKER = 6
_MAX_CACHED_PIECES = 300_000
_RESERVED_OPTIONS = {"messages", "conversation", "tools", "add_generation_prompt", "tokenize"}


class Codec(Protocol):
    """A tokenizer with its chat template, in this process or behind a server."""

    def render(
        self, messages: Sequence[Message], tools: Sequence[Message], *, open_reply: bool
    ) -> list[int]:
        """Return the prompt's token ids. With `open_reply` it ends where the assistant begins.

        Raises `InputError` if the chat template rejects the messages.
        """

    def encode(self, text: str) -> list[int]:
        """Return the text's token ids, with no special tokens added."""

    def decode(self, batch: Sequence[Sequence[int]]) -> list[str]:
        """Return the text of each run of ids, special tokens included."""


def checked_template_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy of a user's options for a chat template, or raise `InputError`."""
    if not isinstance(options, Mapping | None):
        raise InputError('template_options must be a dict, such as {"enable_thinking": False}.')
    if reserved := _RESERVED_OPTIONS.intersection(options or ()):
        raise InputError(
            f"The guard sets {min(reserved)!r} itself: remove it from template_options."
        )
    return dict(options or {})


class TokenizerCodec:
    """A transformers tokenizer as a `Codec`. `options` are variables for its chat template."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any] | None = None) -> None:
        self._tokenizer, self._options = tokenizer, options or {}
        # Some tokenizers drop the space before a first word, so decoding starts after this token.
        self._anchor = self.encode("a")

    def render(
        self, messages: Sequence[Message], tools: Sequence[Message], *, open_reply: bool
    ) -> list[int]:
        """Return the prompt's token ids. With `open_reply` it ends where the assistant begins.

        Raises `InputError` if the chat template rejects the messages.
        """
        from jinja2 import TemplateError

        try:
            text = self._tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                add_generation_prompt=open_reply,
                tokenize=False,
                **self._options,
            )
        except (TemplateError, TypeError) as error:
            raise InputError(f"The model's chat template rejects these messages: {error}") from None
        return self.encode(text)

    def encode(self, text: str) -> list[int]:
        """Return the text's token ids, with no special tokens added."""
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, batch: Sequence[Sequence[int]]) -> list[str]:
        """Return the text of each run of ids, special tokens included."""
        anchor, *texts = (
            self._tokenizer.decode([*self._anchor, *ids], clean_up_tokenization_spaces=False)
            for ids in [(), *batch]
        )
        return [text[len(anchor) :] for text in texts]


class ChatFormat:
    """Turns prompts and actions into one model's token ids, and token ids back into text.

    `context` is the most tokens that the model can hold. Building a format studies the chat
    template; see `ChatTemplate`, which also explains `has_parser`.
    """

    def __init__(self, codec: Codec, context: int, *, has_parser: bool = False) -> None:
        self.codec = codec
        self.context = context
        self.template = ChatTemplate(self._rendered_text, has_parser=has_parser)
        self.syntax = self.template.syntax
        self._pieces: dict[tuple[int, ...], str] = {}

    def prompt_ids(self, prompt: Prompt) -> tuple[list[int], list[int]]:
        """Return the prompt's ids, and the ids that the reply must begin with.

        The reply begins with the opening of a call if `tool_choice` demands a call, and with the
        opening of a thought if the template opens one.
        """
        ids = self._render(prompt)
        if len(ids) >= self.context:
            raise InputError(
                f"The prompt has {len(ids)} tokens, but the model's context holds {self.context}: "
                "shorten the history or the tools, or use a model with a longer context."
            )
        ids, thought = self._split_open_thought(ids)
        if prompt.tool_choice in (None, "none"):
            return ids, thought
        name = "" if prompt.tool_choice == "required" else prompt.tool_choice
        return ids, self._after_empty_thought(thought, f"{self._call_opening}{name}")

    def scoring_ids(
        self, prompt: Prompt, actions: Sequence[Action]
    ) -> tuple[list[int], list[list[int]]]:
        """Return a prompt's ids, shortened to fit the context, and each action's ids as a reply.

        The system messages and the first user message stay. The oldest turns after them are
        dropped first. If that is not enough, the middle of the remaining tokens is dropped.
        """
        ids, thought = self._split_open_thought(self._render(prompt))
        replies = [self._after_empty_thought(thought, self.reply_text(a)) for a in actions]
        room = self.context - max(map(len, replies)) - 1
        if room < 2:
            raise InputError("A candidate is longer than the scorer's context: use a larger one.")
        roles = [message["role"] for message in prompt.messages]
        head = roles.index("user") + 1 if "user" in roles else 1
        cuts = [head, *(i for i in range(head + 1, len(roles)) if roles[i] == "assistant")]

        def without_turns(cut: int) -> list[int]:
            kept = [*prompt.messages[:head], *prompt.messages[cut:]]
            return self._split_open_thought(self._render(replace(prompt, messages=kept)))[0]

        if len(ids) > room:
            fitting = bisect_left(cuts, True, key=lambda cut: len(without_turns(cut)) <= room)
            ids = without_turns(cuts[min(fitting, len(cuts) - 1)])
        if len(ids) > room:
            ids = ids[: room // 2] + ids[room // 2 - room :]
        return ids, replies

    def reply_text(self, action: Action) -> str:
        """Return the action as this model would write it."""
        return self.template.write(action)

    @cached_property
    def can_think(self) -> bool:
        """Whether the model's template or vocabulary shows that the model writes thoughts."""
        tokens = self.codec.encode(THINK)
        is_one_token = len(tokens) == 1 and self.text(tuple(tokens)).strip() == THINK
        return self.template.mentions_thoughts or is_one_token

    def default_max_tokens(self, prompt_ids: Sequence[int]) -> int:
        """Return the limit on a reply to this prompt, for a request that sets none."""
        # A template turns thinking off by ending the prompt with an empty thought.
        ending = self.text(tuple(prompt_ids[-_MAX_TOKENS_PER_MARKER:])).rstrip()
        may_think = self.can_think and not ending.endswith(self.syntax.thought_end)
        return THINKING_MAX_TOKENS if may_think else DEFAULT_MAX_TOKENS

    def in_common_syntax(self, until: Callable[[str], bool] | None) -> Callable[[str], bool] | None:
        """Adapt `Request.until`, which knows only `<think>`, to this model's thought markers."""
        if until is None or self.syntax.thought_start == THINK:
            return until

        def adapted(text: str) -> bool:
            thought = text[: thought_end(text, self.syntax)]
            return until(f"{THINK}{thought}{END_THINK}{visible_text(text, self.syntax)}")

        return adapted

    def piece(self, held: tuple[int, ...], token: int) -> tuple[str, tuple[int, ...]]:
        """Return the text that a token adds, and the tokens to pass as `held` with the next one.

        A token that ends inside a character adds no text. It is held until the character is whole.
        """
        ids = (*held, token)
        text = self.text(ids)
        if text.endswith("\ufffd") and len(ids) < _MAX_TOKENS_PER_CHARACTER:
            return "", ids
        return text, ()

    def given_tokens(self, ids: Sequence[int]) -> list[Token]:
        """Return tokens with probability 1, for ids that the model was given and did not choose."""
        tokens: list[Token] = []
        held: tuple[int, ...] = ()
        for token in ids:
            text, held = self.piece(held, token)
            tokens.append(Token(token, text, 0.0))
        return tokens

    def text(self, ids: tuple[int, ...]) -> str:
        """Return the text of a short run of ids, from the cache if possible."""
        text = self._pieces.get(ids)
        return self.texts([ids])[0] if text is None else text

    def texts(self, runs: Iterable[tuple[int, ...]]) -> list[str]:
        """Return the text of each run of ids. One call to the codec decodes all the new runs."""
        runs = list(runs)
        if len(self._pieces) > _MAX_CACHED_PIECES:
            self._pieces = {}
        pieces = self._pieces
        if new := list({run for run in runs if run not in pieces}):
            pieces.update(zip(new, self.codec.decode(new), strict=True))
        return [pieces[run] for run in runs]

    @cached_property
    def _call_opening(self) -> str:
        return self.template.call_opening()

    def _render(self, prompt: Prompt) -> list[int]:
        tools = [] if prompt.tool_choice == "none" else prompt.tools.definitions
        return self.codec.render(*self.template.fit(prompt.messages, tools), open_reply=True)

    def _rendered_text(
        self, messages: Sequence[Message], tools: Sequence[Message], open_reply: bool
    ) -> str:
        return self.codec.decode([self.codec.render(messages, tools, open_reply=open_reply)])[0]

    def _split_open_thought(self, ids: list[int]) -> tuple[list[int], list[int]]:
        """Split off the last tokens of a prompt if they open a thought.

        Those tokens count as part of the reply. Otherwise the thought would be read as words.
        """
        starts = range(len(ids) - 1, max(0, len(ids) - 1 - _MAX_TOKENS_PER_MARKER), -1)
        for start, text in zip(starts, self.texts(tuple(ids[i:]) for i in starts), strict=True):
            if text.strip() == self.syntax.thought_start:
                return ids[:start], ids[start:]
        return ids, []

    def _after_empty_thought(self, open_thought: list[int], text: str) -> list[int]:
        """Return the ids of a reply's text, after closing the thought that the template opened."""
        closing = self.syntax.thought_end if open_thought else ""
        return open_thought + self.codec.encode(closing + text)
