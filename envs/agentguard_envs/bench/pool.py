"""Drawing a single-turn task's samples once, as a pool that serves every policy and every k."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from agentguard import Action, Guard
from agentguard._internal.flow import perform, run
from agentguard.messages.syntax import ReplySyntax
from agentguard.models import (
    Capabilities,
    Draw,
    Meter,
    Model,
    Prompt,
    Request,
    Sample,
    Scorer,
    Token,
)
from agentguard.models.protocol import stable_hash
from agentguard_envs.bench.saved_results import Saved

_WORTH_KEEPING = -7.0
_SYNTAX = TypeAdapter(ReplySyntax)


def encode(sample: Sample) -> dict[str, Any]:
    """Turn a sample into JSON, leaving out very unlikely alternative tokens."""

    def token(t: Token) -> list[Any]:
        return [t.id.hex() if isinstance(t.id, bytes) else t.id, t.text, t.logprob]

    def rivals(t: Token) -> list[Any]:
        # Two alternatives are always kept, since the guard distrusts a token that has none.
        return [token(o) for at, o in enumerate(t.top) if at < 2 or o.logprob > _WORTH_KEEPING]

    return {
        "text": sample.text,
        "tokens": [[*token(t), rivals(t)] for t in sample.tokens],
        "finished": sample.finished,
        "action": sample.action and sample.action.model_dump(mode="json"),
        "hidden_thoughts": sample.hidden_thoughts,
        "syntax": _SYNTAX.dump_python(sample.syntax, exclude_defaults=True),
    }


def decode(stored: dict[str, Any]) -> Sample:
    """Read a sample that `encode` gave."""
    tokens = [
        Token(id, text, logprob, [Token(*o) for o in top])
        for id, text, logprob, top in stored["tokens"]
    ]
    action = stored["action"] and Action.model_validate(stored["action"])
    sample = Sample(stored["text"], tokens, stored["finished"], action, stored["hidden_thoughts"])
    sample.syntax = _SYNTAX.validate_python(stored.get("syntax", {}))
    return sample


def draw_pool(
    guard: Guard, prompt: Prompt, task: str, k: int, stored: dict[str, Any] | None
) -> dict[str, Any]:
    """Draw `k` samples, the greedy sample and the response tree, as JSON.

    If a pool is `stored` already, only the samples that it lacks are drawn.
    """
    model, started = guard.backend, time.monotonic()
    assert model
    reader = guard.reader(prompt)
    have = stored["samples"] if stored else []
    request = Request(
        prompt,
        n=k - len(have),
        first=len(have),
        temperature=guard.config.sampling.temperature,
        max_tokens=guard.config.sampling.max_tokens,
        seed=stable_hash(guard.config.sampling.seed, task),
        until=reader.is_complete,
        alpha=None if stored or model.capabilities.remote else guard.config.sampling.alpha,
        max_nodes=guard.config.sampling.max_nodes,
    )

    def ask(**changes: Any) -> Draw:
        return run(perform(model.sample, replace(request, **changes)))

    draw = ask()
    samples = [*have, *map(encode, draw.samples)]
    if stored:
        return stored | {
            "samples": samples,
            "seconds": stored["seconds"] + time.monotonic() - started,
        }
    samples_a_request = math.ceil(len(samples) / max(request.meter.requests, 1))
    if guard.config.sampling.alpha and draw.paths is None and model.capabilities.trees:
        draw = ask(n=0, alpha=guard.config.sampling.alpha, known=draw.samples)
    # The tree usually holds the greedy path already.
    greedy = next((path for path in draw.paths or () if path.finished and _is_greedy(path)), None)
    meter = Meter()
    if greedy is None:
        (greedy,) = ask(n=1, temperature=0, alpha=None, meter=meter).samples
    spent = request.meter
    return {
        "samples": samples,
        "greedy": encode(greedy),
        "paths": None if draw.paths is None else list(map(encode, draw.paths)),
        "cut": draw.cut,
        "prompt_tokens": meter.prompt_tokens or spent.prompt_tokens // max(spent.requests, 1),
        "samples_a_request": samples_a_request if model.capabilities.remote else None,
        "tokens_each": spent.completion_tokens / len(samples),
        "seconds": time.monotonic() - started,
    }


def _is_greedy(path: Sample) -> bool:
    return all(not token.top or token.id == token.top[0].id for token in path.tokens)


class PooledModel:
    """A stand-in for `model` that answers from a pool. `black_box` hides log-probabilities."""

    def __init__(self, model: Model, pool: dict[str, Any], black_box: bool) -> None:
        self.name = model.name
        self.capabilities = Capabilities(
            remote=model.capabilities.remote,
            raw_logprobs=model.capabilities.raw_logprobs and not black_box,
        )
        self.samples = list(map(decode, pool["samples"]))
        self.greedy = decode(pool["greedy"])
        self._paths = pool["paths"] and list(map(decode, pool["paths"]))
        self._cut = pool["cut"]
        self._samples_a_request = pool.get("samples_a_request")
        self.requests = 0
        """How often a live model would have read the prompt."""

    def sample(self, request: Request) -> Draw:
        """Return the pool's samples at the positions that the request asks for."""
        self.requests += math.ceil(request.n / (self._samples_a_request or request.n))
        drawn = self.samples[request.first : request.first + request.n]
        return Draw([self.greedy] if request.temperature == 0 else drawn, self._paths, self._cut)


class SavedScorer:
    """Wraps a scorer, so that each action's score is saved and computed only once."""

    def __init__(self, scorer: Scorer, saved: Saved, key: list[Any]) -> None:
        self._scorer, self._saved, self._key = scorer, saved, key

    def score(self, prompt: Prompt, actions: Sequence[Action], meter: Meter) -> list[Sample]:
        """Score the actions, asking the real scorer only about those that are not saved."""
        keys = [[*self._key, action.model_dump()] for action in actions]
        new = [(key, a) for key, a in zip(keys, actions, strict=True) if not self._saved.get(key)]
        if new:
            scored = run(perform(self._scorer.score, prompt, [action for _, action in new], meter))
            for (key, _), sample in zip(new, scored, strict=True):
                self._saved.put(key, encode(sample))
        return [decode(self._saved.get(key)) for key in keys]
