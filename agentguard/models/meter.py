"""What one step may spend, and what it has spent."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.models.charges import Charge
from agentguard.wire.codec import TokenCounts, summed

LEAST_PATIENCE = 10.0
"""The shortest time-out, in seconds, for later samples, however quick the first sample was."""
_PATIENCE_FACTOR = 3


@dataclass(frozen=True)
class Budget:
    """Limits on one step. At a limit, the guard stops sampling and decides on the samples drawn."""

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
        self.cached_tokens = self.reasoning_tokens = self.cache_write_tokens = 0
        self.charges: list[Charge] = []
        """What each reply was billed for, and whether the agent or the guard caused it."""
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
        """The caller's sampling settings after the guard's changes, which calibration needs."""
        self.reply_ids: set[str] = set()
        self._lock = threading.Lock()

    def add(self, requests: int = 0, prompt_tokens: int = 0, completion_tokens: int = 0) -> None:
        """Count requests and tokens."""
        with self._lock:
            self.requests += requests
            self.prompt_tokens += prompt_tokens
            self.completion_tokens += completion_tokens

    def add_reply(
        self, counts: TokenCounts, usage: Json, samples: int = 1, *, is_vote: bool = False
    ) -> None:
        """Count what a provider billed for one reply. `usage` is the provider's own object.

        The first reply is put down to the agent, unless it is a vote that overtook the agent's own.
        """
        cost = usage.get("cost")
        charge = Charge.of(counts, cost if isinstance(cost, int | float) else None)
        self._add(counts, charge.cost)
        with self._lock:
            is_first = self.agent_tokens is None and not is_vote
            self.charges += charge.as_first_reply(samples) if is_first else [charge]
            if is_first:
                self.agent_tokens = counts.prompt + counts.completion // max(samples, 1)
            self.provider_usage.update(summed(self.provider_usage, usage))

    def add_check(self, spent: Meter, model: str) -> None:
        """Count what a check, such as the judge, spent with this model on a meter of its own."""
        self.add(spent.requests)
        self._add(spent.counts, spent.cost)
        if spent.tokens or spent.charges:
            charge = Charge.of(spent.counts, spent.cost, len(spent.charges) or 1)
            with self._lock:
                self.charges.append(replace(charge, model=model))

    def _add(self, counts: TokenCounts, cost: float | None) -> None:
        self.add(0, counts.prompt, counts.completion)
        with self._lock:
            self.cached_tokens += counts.cached
            self.reasoning_tokens += counts.reasoning
            self.cache_write_tokens += counts.cache_writes
            self.cost = self.cost if cost is None else (self.cost or 0) + cost

    @property
    def counts(self) -> TokenCounts:
        """The tokens so far, by kind."""
        return TokenCounts(
            self.prompt_tokens,
            self.completion_tokens,
            self.cached_tokens,
            self.reasoning_tokens,
            self.cache_write_tokens,
        )

    @property
    def tokens(self) -> int:
        """The prompt and completion tokens so far."""
        return self.prompt_tokens + self.completion_tokens

    @property
    def expired(self) -> bool:
        """Whether the step has passed its deadline, or its caller has left."""
        return self.abandoned or (self.deadline is not None and time.monotonic() >= self.deadline)

    def deadline_for(self, samples: int, started: float) -> float | None:
        """Return when to give up on further samples, so that a hung vote cannot hold the step.

        Their time is in proportion to the time that the first sample took.
        """
        if self.first_sample_seconds is None:
            return self.deadline
        # A small server may write the samples one after another.
        patience = self.first_sample_seconds * (_PATIENCE_FACTOR + samples)
        return min(started + max(patience, LEAST_PATIENCE), self.deadline or math.inf)

    def affordable(self, requests: int, tokens_each: float = 0) -> int:
        """Return how many of these further requests the budget allows."""
        if self.expired:
            return 0
        if self.budget.requests:
            requests = min(requests, self.budget.requests - self.requests)
        if self.budget.tokens:
            left = self.budget.tokens - self.tokens
            requests = min(requests, math.floor(left / max(tokens_each, 1)))
        return max(requests, 0)


class EarlyMeter(Meter):
    """The meter of votes that run beside the first sample, and that the step may not use.

    What they spend goes to the step's meter at once. Their settings, failures and response ids stay
    here, since those must not colour a decision in which the votes had no part.
    """

    def __init__(self, step: Meter) -> None:
        super().__init__()
        self._step, self.deadline, self.provider_usage = step, step.deadline, step.provider_usage

    def add(self, requests: int = 0, prompt_tokens: int = 0, completion_tokens: int = 0) -> None:
        self._step.add(requests, prompt_tokens, completion_tokens)

    def add_reply(
        self, counts: TokenCounts, usage: Json, samples: int = 1, *, is_vote: bool = True
    ) -> None:
        self._step.add_reply(counts, usage, samples, is_vote=True)
