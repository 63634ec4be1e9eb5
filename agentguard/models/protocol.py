"""What the guard asks of a model, and what it gets back."""

from __future__ import annotations

import hashlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from agentguard._internal.flow import Flow
from agentguard.errors import InputError
from agentguard.messages import Action, Json, Message, Toolbox
from agentguard.messages.syntax import DEFAULT_SYNTAX, ReplySyntax
from agentguard.wire.codec import TokenCounts, summed

DEFAULT_TEMPERATURE = 0.7
DEFAULT_MAX_TOKENS = 512
"""The limit on models that the guard decodes itself. Providers keep their own."""

LEAST_VOTING_TEMPERATURE = 0.5
PLACEHOLDER_LOGPROB = -9999

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Token(NamedTuple):
    id: Hashable
    text: str
    """Empty for the end token, and for bytes that only a later token completes."""
    logprob: float
    top: Sequence[Token] = ()
    """The likeliest tokens at this place, best first."""


@dataclass(slots=True)
class Sample:
    text: str
    """What the model wrote, thoughts and call markup included."""
    tokens: Sequence[Token] = ()
    """The pieces of `text`. Empty when there are no usable log-probabilities."""
    finished: bool = True
    action: Action | None = None
    """The provider's own reading, which then replaces ours."""
    hidden_thoughts: bool = False
    cold: bool = False
    """It was, or may have been, drawn at too low a temperature to count as a further vote."""
    streamed: str = ""
    """The part of its text that has already reached the caller."""
    native: Any = None
    """The provider's reply, for handing on untouched."""
    refused: bool = False
    """The model refused to answer, or a content filter stopped it. Such a sample has no calls."""
    billed: tuple[TokenCounts, Json] | None = None
    """In observe mode, what the agent paid for this sample, with the provider's own `usage`."""
    syntax: ReplySyntax = DEFAULT_SYNTAX
    """How the model marks thoughts, words and calls in `text`."""

    @classmethod
    def of(cls, tokens: Sequence[Token], finished: bool = True) -> Sample:
        return cls("".join([token.text for token in tokens]), tokens, finished)


class Piece(NamedTuple):
    """Part of a reply that a back end emits while it streams."""

    text: str
    native: Any = None


@dataclass(slots=True)
class Draw:
    samples: list[Sample]
    paths: list[Sample] | None = None
    """The ends of the response tree's branches, if one was asked for."""
    cut: bool = False
    """Whether a budget stopped the tree short."""


@dataclass(frozen=True)
class Capabilities:
    remote: bool = True
    """Every sample is paid for, so the guard draws as few as it can."""
    trees: bool = False
    """It can continue a prefix and list every continuation above alpha."""
    raw_logprobs: bool = True
    """Its log-probabilities precede temperature and top-p. Others are not used as evidence."""
    provider_tools: Literal["none", "read", "write"] = "none"
    """What the provider's own tools may do in this request. With "write" it is sent only once."""
    thinks: bool = False
    """The model may write a long thought before even a short answer."""

    @property
    def decoded_by_guard(self) -> bool:
        """Whether the guard writes the prompt and reads the tokens itself, as for hf: and vllm:."""
        return self.trees or not self.remote


@dataclass(slots=True)
class Prompt:
    messages: Sequence[Message]
    tools: Toolbox = field(default_factory=Toolbox)
    tool_choice: str | None = None
    """"none", "required" or a tool's name. None leaves it to the model."""
    stop: Sequence[str] = ()
    conversation_id: str | None = None
    turns_sent_back: int = 0
    """How many of the assistant messages are actions that the guard sent back in this step."""

    @classmethod
    def checked(
        cls, messages: str | Iterable[Message], tools: Iterable[Message] | None, **rest: Any
    ) -> Prompt:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}] if messages.strip() else []
        messages = list(messages or ())
        if not messages:
            raise InputError('There are no messages: pass [{"role": "user", "content": "..."}].')
        for index, message in enumerate(messages):
            if not isinstance(message, dict) or message.get("role") not in _ROLES:
                raise InputError(
                    f"Message {index} is not an OpenAI-format dict: "
                    f'give it a "role" from {", ".join(_ROLES)}, and "content".'
                )
        prompt = cls(messages, Toolbox(tools or ()), **rest)
        if prompt.tool_choice not in (None, "none", "required", *prompt.tools.schemas):
            raise InputError(f"tool_choice names {prompt.tool_choice!r}: add it to the tools.")
        return prompt


@dataclass(frozen=True)
class Budget:
    """Limits on one step. Reaching one ends the sampling, and the step decides on what it has."""

    tokens: int | None = None
    requests: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit > 0:
                raise InputError(f"Budget.{name} is {limit!r}: use a number above 0, or None.")


class Meter:
    """What one step has spent. Back ends add to it, from any thread."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        self.started = time.monotonic()
        self.deadline = self.started + self.budget.seconds if self.budget.seconds else None
        self.requests = self.prompt_tokens = self.completion_tokens = 0
        self.cached_tokens = self.reasoning_tokens = 0
        self.agent_tokens: int | None = None
        """The tokens of the step's first sample, which the agent would have paid for unguarded."""
        self.cost: float | None = None
        """The price, where the provider states one, as OpenRouter does."""
        self.provider_usage: Json = {}
        """The provider's own `usage` objects, added up over the step's samples."""
        self.first_sample_seconds: float | None = None
        self.failures = 0
        """How many wanted samples failed, timed out, or came as a cache's copy."""
        self.abandoned = False
        self.sent: dict[str, Any] = {}
        """The caller's own sampling settings, as its votes were drawn with."""
        self.reply_ids: set[str] = set()
        self._lock = threading.Lock()

    def add(self, requests: int = 0, prompt_tokens: int = 0, completion_tokens: int = 0) -> None:
        with self._lock:
            self.requests += requests
            self.prompt_tokens += prompt_tokens
            self.completion_tokens += completion_tokens

    def add_reply(self, counts: TokenCounts, usage: Json, samples: int = 1) -> None:
        """Count what a provider billed for one reply. `usage` is the provider's own object."""
        cost = usage.get("cost")
        self._add(counts, cost if isinstance(cost, int | float) else None)
        with self._lock:
            if self.agent_tokens is None:
                self.agent_tokens = counts.prompt + counts.completion // max(samples, 1)
            self.provider_usage.update(summed(self.provider_usage, usage))

    def add_check(self, spent: Meter) -> None:
        """Count what a check, such as the judge, spent on a meter of its own."""
        self.add(spent.requests)
        self._add(spent.counts, spent.cost)

    def _add(self, counts: TokenCounts, cost: float | None) -> None:
        self.add(0, counts.prompt, counts.completion)
        with self._lock:
            self.cached_tokens += counts.cached
            self.reasoning_tokens += counts.reasoning
            self.cost = self.cost if cost is None else (self.cost or 0) + cost

    @property
    def counts(self) -> TokenCounts:
        """The tokens so far, by kind."""
        return TokenCounts(
            self.prompt_tokens, self.completion_tokens, self.cached_tokens, self.reasoning_tokens
        )

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def expired(self) -> bool:
        return self.abandoned or (self.deadline is not None and time.monotonic() >= self.deadline)

    def affordable(self, requests: int, tokens_each: float = 0) -> int:
        """How many of these further requests the budget allows."""
        if self.expired:
            return 0
        if self.budget.requests:
            requests = min(requests, self.budget.requests - self.requests)
        if self.budget.tokens:
            left = self.budget.tokens - self.tokens
            requests = min(requests, math.floor(left / max(tokens_each, 1)))
        return max(requests, 0)


@dataclass(slots=True)
class Request:
    prompt: Prompt
    n: int = 1
    meter: Meter = field(default_factory=Meter)
    temperature: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    first: int = 0
    """How many samples the step asked for earlier, so that these get other seeds."""
    unguarded: bool = False
    """This is the one sample that the caller would have drawn without a guard."""
    stream: bool = False
    """Emit the text of this single sample as it arrives, where the back end can."""
    logprobs: bool = True
    """False when the caller's request must go out exactly as it is."""
    background: bool = False
    until: Callable[[str], bool] | None = None
    """Whether a text already holds its whole action, so that its branch can end."""
    alpha: float | None = None
    max_nodes: int = 2000
    prefix: Sequence[Token] = ()
    """Root the tree after these tokens."""
    known: Sequence[Sample] = ()
    """Samples that the tree need not ask for again."""
    on_paths: Callable[[list[Sample]], None] | None = None

    def seed_of(self, index: int) -> int:
        """Seeds lie far apart, because some servers give choice i the seed plus i."""
        return stable_hash(self.seed, self.first + index) % 2**31

    def limit(self, own: int | None) -> int | None:
        """The guard's limit on tokens, if it is tighter than the caller's."""
        return self.max_tokens if self.max_tokens and self.max_tokens < (own or math.inf) else None

    @property
    def decoding_temperature(self) -> float:
        """The temperature where no caller or provider has a default."""
        return DEFAULT_TEMPERATURE if self.temperature is None else self.temperature


@runtime_checkable
class Model(Protocol):
    name: str
    capabilities: Capabilities

    def sample(self, request: Request) -> Draw | Flow[Draw]:
        """Draw up to `request.n` samples, as a blocking function or as a flow."""


@runtime_checkable
class CarriesRequest(Protocol):
    """A model that sends the caller's own request, and so does not read `Request.prompt`."""

    def with_note(self, note: str) -> Model:
        """Return this model with one more user message at the end of the caller's request."""

    def without_request(self) -> Model:
        """Return the same model, free of the caller's messages and tools, for other questions."""


@runtime_checkable
class Scorer(Protocol):
    def score(
        self, prompt: Prompt, actions: Sequence[Action], meter: Meter
    ) -> list[Sample] | Flow[list[Sample]]:
        """Write each action in this model's own format, with its tokens' log-probabilities."""


def stable_hash(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())
