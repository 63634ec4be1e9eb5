"""A transformers model behind the model protocol."""

from __future__ import annotations

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch

from agentguard.errors import BudgetError, InputError
from agentguard.messages import Action, ToolCall
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.local import speculation, tree_attention, weights
from agentguard.models.local.batch_runner import BatchRunner
from agentguard.models.local.runner import Runner
from agentguard.models.local.tree_runner import TreeRunner
from agentguard.models.local.walk import SampleCursor, Walk
from agentguard.models.protocol import (
    DEFAULT_MAX_TOKENS,
    Capabilities,
    Draw,
    Meter,
    Prompt,
    Request,
    Sample,
)

_MAX_SKETCHES = 64


class LocalModel:
    """A name on the Hugging Face Hub, a folder, or a loaded model with its tokenizer.

    `cache_bytes` bounds the keys and values kept beyond the current prompt. Threads may share
    one instance; their steps take turns.
    """

    capabilities = Capabilities(remote=False, trees=True)

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        cache_bytes: int = 4 << 30,
        guess: bool = True,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            network, tokenizer = weights.load(str(model), device, dtype)
        elif tokenizer is None or device or dtype:
            raise InputError("A loaded model needs its tokenizer, and keeps its device and dtype.")
        else:
            network = weights.borrow(model)
        self.name: str = network.name_or_path or type(network).__name__
        if not tokenizer.chat_template:
            raise InputError(f"{self.name} has no chat template: use an instruction-tuned model.")
        self.device, self.dtype = network.device, network.dtype
        self._tokenizer = tokenizer
        self.format = ChatFormat(TokenizerCodec(tokenizer), _context(network.config, tokenizer))
        ends = network.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
        self._end_tokens: set[int] = ends - {None}
        self._masks = tree_attention.fits(network.config)
        self.runner: Runner = (TreeRunner if self._masks else BatchRunner)(network, cache_bytes)
        self._appetite = _appetite(self.device, self.dtype) if guess and self._masks else None
        self._lock = threading.Lock()
        self._waiting: set[object] = set()

    def sample(self, request: Request) -> Draw:
        while True:
            with self._turn(request.background):
                draw = self._walk(request)
            if draw is not None:
                return draw

    def score(self, prompt: Prompt, actions: Sequence[Action], meter: Meter) -> list[Sample]:
        with self._turn():
            ids, replies = self.format.scoring_ids(prompt, actions)
            riders = [SampleCursor(route=reply) for reply in replies]
            request = Request(prompt, temperature=0)
            walk = Walk(
                self.runner, self.format, (), request, self.format.context, ahead=self._masks
            )
            if moving := [rider for rider in riders if rider.route]:
                walk.run(ids, (), moving, lambda: meter.expired)
        meter.add(1, len(ids) + walk.generated)
        return [rider.sample or Sample("") for rider in riders]

    def clear_cache(self) -> None:
        with self._turn():
            self.runner.forget()

    @contextmanager
    def _turn(self, background: bool = False) -> Iterator[None]:
        ticket = object()
        if not background:
            self._waiting.add(ticket)
        try:
            with self._lock, torch.inference_mode():
                self._waiting.discard(ticket)
                try:
                    yield
                except (InputError, BudgetError):
                    raise
                except BaseException:
                    self.runner.forget()  # A pass may have stopped half written.
                    raise
        finally:
            self._waiting.discard(ticket)

    def _walk(self, request: Request) -> Draw | None:
        """None if the walk was in the background and gave way to an agent's step."""
        prompt, opening = self.format.prompt_ids(request.prompt)
        prefix = request.prefix or self.format.given_tokens(opening)
        ids = prompt + [cast(int, token.id) for token in prefix]
        limit = (request.max_tokens or DEFAULT_MAX_TOKENS) + len(opening) - len(prefix)
        limit = min(limit, self.format.context - len(ids))
        walk = Walk(self.runner, self.format, self._end_tokens, request, limit)
        if self._appetite:
            walk.guesser = speculation.Guesser(self._appetite, ids, self._sketches(request.prompt))
        meter, gave_way = request.meter, False
        allowed = (meter.budget.tokens or float("inf")) - meter.tokens - len(prompt)

        def should_stop() -> bool:
            nonlocal gave_way
            gave_way = request.background and bool(self._waiting)
            return gave_way or meter.expired or walk.generated >= allowed

        riders = [SampleCursor(random.Random(request.seed_of(index))) for index in range(request.n)]
        draw = walk.run(ids, prefix, riders, should_stop)
        if gave_way:
            return None
        if request.n and not walk.generated:
            raise BudgetError("Reading the prompt used up the step's budget: raise the budget.")
        meter.add(1, len(prompt) if request.n else 0, walk.generated)
        if request.prompt.tools and getattr(self._tokenizer, "response_template", None):
            for sample in {id(s): s for s in [*draw.samples, *(draw.paths or ())]}.values():
                sample.action = self._parsed_by_transformers(sample, prompt, request.prompt)
        return draw

    def _sketches(self, prompt: Prompt) -> list[list[int]]:
        """A call to each tool with its values left blank, to guess from."""
        schemas = list(prompt.tools.schemas.items())[:_MAX_SKETCHES]
        sketches = []
        for name, schema in reversed(schemas):
            kinds = {
                key: prompt.tools.argument_schema(name, key).get("type")
                for key in schema.get("properties") or ()
            }
            blanks = {key: "x" if kind == "string" else 0 for key, kind in kinds.items()}
            action = Action(tool_calls=[ToolCall(name=name, arguments=blanks, id="000000000")])
            sketches.append(self.format.codec.encode(self.format.reply_text(action)))
        return sketches

    def _parsed_by_transformers(
        self, sample: Sample, ids: list[int], prompt: Prompt
    ) -> Action | None:
        """The reading by the tokenizer's own response template, where that finds calls."""
        if not sample.finished:
            return None
        reply = [token.id for token in sample.tokens]
        try:
            parsed = self._tokenizer.parse_response(
                reply, prefix=ids, tools=prompt.tools.definitions
            )
            functions = [call["function"] for call in parsed.get("tool_calls") or ()]
            calls = [ToolCall.from_json(f["name"], f.get("arguments", "")) for f in functions]
        except (ValueError, KeyError, TypeError):
            return None
        return Action(text=parsed.get("content") or "", tool_calls=calls) if calls else None


def _context(config: Any, tokenizer: Any) -> int:
    config = config.get_text_config()
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return int(next(filter(None, limits), tokenizer.model_max_length))


def _appetite(device: torch.device, dtype: torch.dtype) -> speculation.SpeculationConfig:
    if device.type != "cpu":
        return speculation.ACCELERATOR
    return speculation.MATRIX_CPU if dtype == torch.bfloat16 else speculation.CPU
