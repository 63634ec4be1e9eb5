"""What the guard asks of a model, and what it gets back."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from agentguard._internal.flow import Flow
from agentguard.errors import InputError
from agentguard.messages import Action, Json, Message, Toolbox
from agentguard.messages.syntax import DEFAULT_SYNTAX, ReplySyntax
from agentguard.models.meter import Meter
from agentguard.wire.codec import TokenCounts

DEFAULT_TEMPERATURE = 0.7
DEFAULT_MAX_TOKENS = 512
"""The default limit on a reply's tokens for hf: and vllm: models. Hosted models use their own."""

LEAST_VOTING_TEMPERATURE = 0.5
PLACEHOLDER_LOGPROB = -9999

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Token(NamedTuple):
    """One token of a sample, with its log-probability."""

    id: Hashable
    text: str
    """Empty for the end token, and for bytes that only a later token completes."""
    logprob: float
    top: Sequence[Token] = ()
    """The likeliest tokens at this place, best first."""


@dataclass(slots=True)
class Sample:
    """One answer of a model. Only `text` is required."""

    text: str
    """What the model wrote, thoughts and call markup included."""
    tokens: Sequence[Token] = ()
    """The pieces of `text`. Empty when there are no usable log-probabilities."""
    finished: bool = True
    action: Action | None = None
    """The action as the provider parsed it. Without one, the guard parses `text` itself."""
    hidden_thoughts: bool = False
    cold: bool = False
    """The sample was, or may have been, drawn at too low a temperature to count as a vote."""
    streamed: str = ""
    """The part of the text that has already reached the caller."""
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
        """Return the sample that these tokens spell."""
        return cls("".join([token.text for token in tokens]), tokens, finished)


class Piece(NamedTuple):
    """Part of a reply that a back end emits while it streams."""

    text: str
    native: Any = None


@dataclass(slots=True)
class Draw:
    """What a back end returns for a `Request`."""

    samples: list[Sample]
    paths: list[Sample] | None = None
    """One sample for each branch of the response tree, or None if no tree was grown."""
    cut: bool = False
    """Whether a budget stopped the tree short."""


@dataclass(frozen=True)
class Capabilities:
    """What a back end can do. The defaults describe a hosted model."""

    remote: bool = True
    """Every sample is paid for, so the guard draws as few as it can."""
    trees: bool = False
    """The model can continue a prefix and list every continuation above alpha."""
    raw_logprobs: bool = True
    """The log-probabilities are unaffected by temperature and top-p. If False, they go unused."""
    provider_tools: Literal["none", "read", "write"] = "none"
    """What the provider's own tools may do. With "write", the request is sent only once."""
    thinks: bool = False
    """The model may write a long thought before even a short answer."""
    early_votes: bool = False
    """A step's votes may be drawn while its first sample is still being drawn."""

    @property
    def decoded_by_guard(self) -> bool:
        """Whether the guard writes the prompt and reads the tokens itself, as for hf: and vllm:."""
        return self.trees or not self.remote


@dataclass(slots=True)
class Prompt:
    """What a model is asked in one step: OpenAI-format messages, and the tools it may call."""

    messages: Sequence[Message]
    tools: Toolbox = field(default_factory=Toolbox)
    tool_choice: str | None = None
    """"none", "required" or a tool's name. None leaves it to the model."""
    stop: Sequence[str] = ()
    conversation_id: str | None = None
    turns_sent_back: int = 0
    """How many of the assistant messages are actions that the guard sent back in this step."""
    is_delegated: bool = False
    """True for a subagent's step. The "user" in its messages is then the parent agent."""

    @classmethod
    def checked(
        cls, messages: str | Iterable[Message], tools: Iterable[Message] | None, **rest: Any
    ) -> Prompt:
        """Return a prompt from a user's input, or raise an error that says what is wrong."""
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


class CallWatch(NamedTuple):
    """Asks a back end to report each tool call as soon as the model has written the tool's name."""

    on_call: Callable[[str], None]
    """Takes the tool's name. It returns at once, and any thread may call it."""
    servers: dict[Any, Any]
    """A place for what the back end learns about streams, which lasts as long as the guard."""


@dataclass(slots=True)
class Request:
    """What the guard asks of a back end: `n` samples for a prompt, or a tree down to `alpha`."""

    prompt: Prompt
    n: int = 1
    meter: Meter = field(default_factory=Meter)
    temperature: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    first: int = 0
    """The index of this request's first sample within the step, so that seeds do not repeat."""
    unguarded: bool = False
    """This is the one sample that the caller would have drawn without a guard."""
    stream: bool = False
    """Emit the text of this single sample as it arrives, where the back end can."""
    logprobs: bool = True
    """False when the caller's request must go out exactly as it is."""
    background: bool = False
    watch: CallWatch | None = None
    repeats_system: bool = False
    """Many requests share this system message and little else, so that part is worth caching."""
    is_storable: Callable[[str], bool] | None = None
    """Whether a system message may be cached on disk. With None, none may."""
    until: Callable[[str], bool] | None = None
    """Whether a text already holds its whole action, so that its branch can end."""
    alpha: float | None = None
    max_nodes: int = 2000
    prefix: Sequence[Token] = ()
    """The tokens after which the response tree begins."""
    known: Sequence[Sample] = ()
    """Samples that the tree need not ask for again."""
    on_paths: Callable[[list[Sample]], None] | None = None

    def seed_of(self, index: int) -> int:
        """Return the seed of this request's sample number `index`.

        Seeds lie far apart, because some servers give choice i the request's seed plus i.
        """
        return stable_hash(self.seed, self.first + index) % 2**31

    def report_call(self, tool: str) -> None:
        """Tell the guard that the sample which is being streamed has begun a call to this tool."""
        if self.watch:
            self.watch.on_call(tool)

    def limit(self, own: int | None) -> int | None:
        """Return the guard's limit on tokens if it is tighter than the caller's `own`."""
        return self.max_tokens if self.max_tokens and self.max_tokens < (own or math.inf) else None

    @property
    def decoding_temperature(self) -> float:
        """The request's temperature, or `DEFAULT_TEMPERATURE` if it sets none."""
        return DEFAULT_TEMPERATURE if self.temperature is None else self.temperature


@runtime_checkable
class Model(Protocol):
    """What a back end must have. docs/models.md shows how to write one."""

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
        """Return a copy without the caller's messages and tools, for asking other questions."""


@runtime_checkable
class HidesRetries(Protocol):
    """A model whose answers to a retry must be changed before they can join the agent's history."""

    def hide_retry(self, first: Sample, samples: Sequence[Sample]) -> None:
        """Change a retry's samples so that they can stand in place of the step's first sample."""


@runtime_checkable
class StreamsAmongSamples(Protocol):
    """A back end that can stream one sample while it draws the step's other samples."""

    def sample_streaming(self, request: Request) -> Flow[Draw]:
        """Draw what `sample` would draw, and emit the first sample's text as it arrives."""


@runtime_checkable
class Scorer(Protocol):
    """A back end that can also give the probability of actions that it did not write."""

    def score(
        self, prompt: Prompt, actions: Sequence[Action], meter: Meter
    ) -> list[Sample] | Flow[list[Sample]]:
        """Write each action in this model's own format, with its tokens' log-probabilities."""


def stable_hash(*parts: object) -> int:
    """Return a 64-bit hash that is the same in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())
