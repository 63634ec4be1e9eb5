"""A model with exact, stated probabilities, for tests."""

from __future__ import annotations

import json
import math
import random
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentguard.errors import InputError, ModelError
from agentguard.messages import Action
from agentguard.models.meter import Meter
from agentguard.models.protocol import Capabilities, Draw, Prompt, Request, Sample, Token
from agentguard.models.tool_prompt import written_reply

Step = str | Mapping[str, float]

_PIECE = re.compile(r"\w+|.", re.DOTALL)
_UNLISTED_LOGPROB = math.log(1e-6)
_counting = threading.Lock()  # Global, because a model that held a lock could not be pickled.


class ScriptedModel:
    """A model that follows a script. Each step is a text, or texts with probabilities summing to 1.

    Step i answers a conversation that holds i assistant messages, so a script means the same in
    any thread or process. Going past the last step is an error. A function from the prompt to a
    step can stand in for the list. With `logprobs=False` and `remote=True`, the model behaves like
    a hosted one, whose confidence comes from votes.
    """

    name = "scripted"

    def __init__(
        self,
        *steps: Step | Callable[[Prompt], Step],
        logprobs: bool = True,
        remote: bool = False,
    ) -> None:
        self._steps = [step if callable(step) else _Trie(step) for step in steps]
        self._logprobs = logprobs
        self.capabilities = Capabilities(remote=remote, trees=logprobs and not remote)
        self.calls = 0
        """How many requests for samples the model has received."""

    @staticmethod
    def call(name: str, /, **arguments: Any) -> str:
        """Return the text of a tool call. Join several for parallel calls."""
        return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"

    def sample(self, request: Request) -> Draw:
        """Draw from the script's step, with the whole response tree if one is asked for."""
        with _counting:
            self.calls += request.n > 0
        trie = self._trie(request.prompt)
        ends: dict[int, Sample] = {}

        def ending(tokens: list[Token]) -> Sample:
            if id(tokens) not in ends:
                ends[id(tokens)] = self._ended(tokens, request)
            return ends[id(tokens)]

        temperature = request.decoding_temperature
        samples = [
            ending(trie.draw(random.Random(request.seed_of(index)), temperature))
            for index in range(request.n)
        ]
        request.meter.add(1, completion_tokens=sum(len(s.tokens) or 1 for s in samples))
        if request.alpha is None:
            return Draw(samples)
        paths = [ending(tokens) for tokens in trie.paths.values()]
        if request.on_paths:
            for count in range(1, len(paths)):
                request.on_paths(paths[:count])
        return Draw(samples, paths)

    def score(self, prompt: Prompt, actions: Sequence[Action], meter: Meter) -> list[Sample]:
        """Give each action its scripted probability, or a tiny one if the script lacks it."""
        meter.add(1)
        paths = self._trie(prompt).paths
        scored = []
        for action in actions:
            calls = "".join(self.call(call.name, **call.arguments) for call in action.tool_calls)
            text = written_reply(action.content, calls)
            unlisted = [Token(piece, piece, _UNLISTED_LOGPROB) for piece in _PIECE.findall(text)]
            scored.append(Sample.of(paths.get(text, unlisted)))
        return scored

    def _trie(self, prompt: Prompt) -> _Trie:
        if len(self._steps) == 1 and callable(self._steps[0]):
            return _Trie(self._steps[0](prompt))
        index = sum(message["role"] == "assistant" for message in prompt.messages)
        index -= prompt.turns_sent_back
        if index >= len(self._steps):
            raise ModelError(
                f"The script has {len(self._steps)} steps, but step {index + 1} was asked for."
            )
        step = self._steps[index]
        return _Trie(step(prompt)) if callable(step) else step

    def _ended(self, tokens: list[Token], request: Request) -> Sample:
        sample = Sample.of(tokens[: request.max_tokens])
        sample.finished = len(sample.tokens) == len(tokens)
        if request.until:
            text = ""
            for count, token in enumerate(sample.tokens, 1):
                text += token.text
                if request.until(text):
                    sample = Sample.of(tokens[:count])
                    break
        return sample if self._logprobs else Sample(sample.text, finished=sample.finished)


class _Trie:
    """A step's texts as word-sized tokens, with the conditional probabilities that they imply."""

    def __init__(self, step: Step) -> None:
        outcomes = {step: 1.0} if isinstance(step, str) else step
        if not math.isclose(sum(outcomes.values()), 1) or min(outcomes.values()) <= 0:
            raise InputError(f"A step's probabilities must be above 0 and add up to 1: {step!r}")
        self.paths: dict[str, list[Token]] = {text: [] for text in outcomes}
        self._root = self._grow({text: [*_PIECE.findall(text), ""] for text in outcomes}, outcomes)

    def _grow(self, pieces: dict[str, list[str]], weights: Mapping[str, float]) -> Any:
        """Extend the texts to their next fork. Returns a finished path, or the fork's choices."""
        total = sum(weights[text] for text in pieces)
        while True:
            groups: dict[str, dict[str, list[str]]] = {}
            for text, own in pieces.items():
                groups.setdefault(own[len(self.paths[text])], {})[text] = own
            top = [
                Token(piece, piece, math.log(sum(weights[text] for text in group) / total))
                for piece, group in groups.items()
            ]
            top.sort(key=lambda token: -token.logprob)
            for token in top:
                for text in groups[token.text]:
                    self.paths[text].append(token._replace(top=top))
            if len(top) > 1 or not top[0].text:
                break
        return tuple(
            (t.logprob, self._grow(groups[t.text], weights) if t.text else self._only(groups[""]))
            for t in top
        )

    def _only(self, group: dict[str, list[str]]) -> list[Token]:
        return self.paths[next(iter(group))]

    def draw(self, rng: random.Random, temperature: float) -> list[Token]:
        node = self._root
        while isinstance(node, tuple):
            if temperature and len(node) > 1:
                weights = [math.exp((logprob - node[0][0]) / temperature) for logprob, _ in node]
                node = rng.choices(node, weights)[0][1]
            else:
                node = node[0][1]
        path: list[Token] = node
        return path
