"""What the back end needs from vLLM, wherever it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agentguard._internal.flow import Flow
from agentguard.models.chat_format import ChatFormat
from agentguard.models.meter import Meter
from agentguard.models.protocol import Token

TOP_LOGPROBS = 20
"""How many alternatives to request for each token. This is the most that vLLM allows by default."""


class Job(NamedTuple):
    """One batch of prompts, as token ids, with the settings to continue them."""

    prompts: list[list[int]]
    max_tokens: int
    n: int = 1
    temperature: float = 0.0
    seed: int | None = None
    stop: Sequence[str] = ()
    stream: bool = False


class Completion(NamedTuple):
    """What vLLM wrote after one prompt. `stopped` is False if it reached the limit on tokens."""

    tokens: list[Token]
    """With ids and log-probabilities, but no text yet."""
    stopped: bool
    by_end_token: bool
    streamed: str = ""


class Engine(Protocol):
    """vLLM behind a server, or in this process."""

    @property
    def format(self) -> ChatFormat:
        """The served model's chat template and tokenizer."""

    def complete(self, job: Job, meter: Meter) -> Flow[list[Completion]]:
        """Return `job.n` completions for each prompt, in the order of the prompts."""

    def prompt_logprobs(self, prompts: list[list[int]], meter: Meter) -> Flow[list[list[float]]]:
        """For each prompt, the log-probability of every token but the first."""


def token_of(id: int, logprob: float, top: dict[int, float]) -> Token:
    """Return a token without its text. `top` has the log-probabilities of its rivals, by id."""
    ranked = sorted(top.items(), key=lambda entry: -entry[1])
    return Token(id, "", logprob, [Token(other, "", value) for other, value in ranked])
