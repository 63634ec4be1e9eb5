"""The next-token distributions that one forward pass gives."""

from __future__ import annotations

import math

import torch

from agentguard.errors import ModelError

ALTERNATIVES = 8


class Distributions:
    """One distribution for each row of `logits`.

    `temperature` affects only `draw`. The log-probabilities are always the model's own. Only the
    likeliest tokens are copied into Python, because a vocabulary is large.
    """

    def __init__(self, logits: torch.Tensor, temperature: float) -> None:
        self._logprobs = logits.float().log_softmax(-1)
        self._temperature = temperature
        values, ids = self._logprobs.topk(min(ALTERNATIVES, logits.shape[-1]))
        self._values: list[list[float]] = values.tolist()
        self._ids: list[list[int]] = ids.tolist()
        if any(math.isnan(row[0]) for row in self._values):
            raise ModelError('The model\'s logits are not numbers: load it with dtype="float32".')
        if temperature:
            self._tempered = ((self._logprobs - values[:, :1]) / temperature).softmax(-1)
            self._top_weights: list[list[float]] = self._tempered.gather(1, ids).tolist()

    def top(self, row: int) -> list[tuple[int, float]]:
        """Return the likeliest tokens with their log-probabilities, best first."""
        return list(zip(self._ids[row], self._values[row], strict=True))

    def logprob(self, row: int, token: int) -> float:
        """Return the log-probability of one token."""
        if token in self._ids[row]:
            return self._values[row][self._ids[row].index(token)]
        return self._logprobs[row, token].item()

    def at_least(self, row: int, floor: float) -> list[int]:
        """Return every token whose log-probability is at least `floor`, best first."""
        if self._values[row][-1] < floor:
            return [token for token, logprob in self.top(row) if logprob >= floor]
        tokens = (self._logprobs[row] >= floor).nonzero()[:, 0]
        return tokens[self._logprobs[row, tokens].argsort(descending=True, stable=True)].tolist()

    def draw(self, row: int, uniform: float) -> int:
        """Return the token that a uniform random number in [0, 1) selects."""
        if not self._temperature:
            return self._ids[row][0]
        for token, weight in zip(self._ids[row], self._top_weights[row], strict=True):
            uniform -= weight
            if uniform < 0:
                return token
        tail = self._tempered[row].cpu().double()
        tail[self._ids[row]] = 0
        index = int(torch.searchsorted(tail.cumsum(0), uniform, right=True))
        # After rounding, the probabilities may add up to slightly less than 1.
        return index if index < len(tail) else self._ids[row][0]
