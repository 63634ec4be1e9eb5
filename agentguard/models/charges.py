"""Who caused the tokens of a step: the agent, or the guard around it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from agentguard.wire.codec import TokenCounts

Payer = Literal["agent", "guard"]

COUNTS = ("requests", "prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
"""The fields of a `Charge` that can be added up."""


@dataclass(frozen=True)
class Charge:
    """What one model billed in a step, as listed in `Usage.charges`.

    Attributes:
        payer: "agent" for the first sample, which an unguarded agent would have paid for too.
            "guard" for further samples, retries and the judge.
        model: The judge's name, or None for the step's own model.
        cached_tokens: The prompt tokens that the provider read from its cache.
        cache_write_tokens: The prompt tokens that the provider billed for storing in its cache.
        cost: The price in US dollars, if the provider stated one.
    """

    payer: Payer
    model: str | None = None
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    @classmethod
    def of(cls, counts: TokenCounts, cost: float | None, requests: int = 1) -> Charge:
        """Return the guard's charge for these tokens."""
        tokens = counts.prompt, counts.completion, counts.cached, counts.cache_writes
        return cls("guard", None, requests, *tokens, cost)

    def as_first_reply(self, samples: int) -> list[Charge]:
        """Give the agent the prompt and one sample of this reply, and the guard the others."""
        if samples <= 1:
            return [replace(self, payer="agent")]
        own = self.completion_tokens // samples
        rest = self.completion_tokens - own
        # A provider states one price for the whole reply, so it is divided by the tokens.
        share = rest / max(self.prompt_tokens + self.completion_tokens, 1)
        return [
            replace(
                self,
                payer="agent",
                completion_tokens=own,
                cost=self.cost and self.cost * (1 - share),
            ),
            Charge("guard", completion_tokens=rest, cost=self.cost and self.cost * share),
        ]


def merged(charges: Iterable[Charge]) -> list[Charge]:
    """Add up the charges of each payer and model. Those with a stated price are kept apart."""
    totals: dict[object, Charge] = {}
    for charge in charges:
        key = charge.payer, charge.model, charge.cost is None
        if known := totals.get(key):
            sums = {name: getattr(known, name) + getattr(charge, name) for name in COUNTS}
            cost = None if known.cost is None else known.cost + (charge.cost or 0)
            charge = replace(known, **sums, cost=cost)
        totals[key] = charge
    return list(totals.values())
