"""A transformers model behind the model protocol."""

from __future__ import annotations

import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from agentguard._internal.flow import Flow, perform
from agentguard.errors import BudgetError, InputError
from agentguard.messages import Action, ToolCall
from agentguard.models.chat_format import ChatFormat, TokenizerCodec, checked_template_options
from agentguard.models.local import tree_attention, weights
from agentguard.models.local.batch_runner import BatchRunner
from agentguard.models.local.disk_cache import DiskCache
from agentguard.models.local.runner import Runner
from agentguard.models.local.saved_prompts import SavedPrompts, storable_length
from agentguard.models.local.speculation import Drafter, SpeculationConfig
from agentguard.models.local.streaming import OnSamples, streamed
from agentguard.models.local.tree_runner import TreeRunner
from agentguard.models.local.walk import SampleCursor, Walk
from agentguard.models.meter import Meter
from agentguard.models.protocol import Capabilities, Draw, Prompt, Request, Sample

_MAX_EXAMPLE_CALLS = 64


class LocalModel:
    """A language model that runs in this process, on transformers.

    Threads may share one instance. Their steps then run one at a time.

    Args:
        model: A name on the Hugging Face Hub, a folder, or a model that you have loaded.
        tokenizer: The tokenizer of a model that you have loaded.
        device: A torch device, such as "cpu". The default is the best one available.
        dtype: The precision: "float32", "bfloat16", "float16" or "int8". The default suits the
            device. "int8" is for x86 processors, where it needs half the memory of the others.
        cache_bytes: The most memory for the key-value cache, beyond the current prompt.
        guess: Whether to use speculative decoding. It changes the speed, not the samples.
        template_options: Variables for the chat template, such as `{"enable_thinking": False}`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        cache_bytes: int = 4 << 30,
        guess: bool = True,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.template_options = checked_template_options(template_options)
        if not isinstance(model, torch.nn.Module):
            loaded = weights.load(str(model), device, dtype)
        elif tokenizer is None or device or dtype:
            raise InputError(
                "With a model that you have loaded, pass its tokenizer, and no device or dtype."
            )
        else:
            loaded = weights.Loaded(weights.copy_sharing_weights(model), tokenizer, model.dtype)  # type: ignore[arg-type]
        network, tokenizer, self.dtype, identity = loaded
        self.name: str = network.name_or_path or type(network).__name__
        if not tokenizer.chat_template:
            raise InputError(f"{self.name} has no chat template: use an instruction-tuned model.")
        self.device = network.device
        self._tokenizer = tokenizer
        self._has_parser = bool(getattr(tokenizer, "response_template", None))
        self.format = ChatFormat(
            TokenizerCodec(tokenizer, self.template_options),
            _context_length(network.config, tokenizer),
            has_parser=self._has_parser,
        )
        thinks = self.format.can_think and (template_options or {}).get("enable_thinking", True)
        self.capabilities = Capabilities(remote=False, trees=True, thinks=bool(thinks))
        ends = network.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
        self._end_tokens: set[int] = ends - {None}
        self._fast_path = tree_attention.supports(network.config)
        self._saved: SavedPrompts | None = None
        if identity and self._fast_path:
            self._saved = SavedPrompts(DiskCache("prompts", identity), self.device)
            self._saved.disk.expire()
        cache_dtype = weights.cache_dtype(self.device, self.dtype)
        self.runner: Runner = (
            TreeRunner(network, cache_bytes, cache_dtype, self._saved)
            if self._fast_path
            else BatchRunner(network, cache_bytes)
        )
        speculates = guess and self._fast_path
        self._speculation = SpeculationConfig.of(self.device, self.dtype) if speculates else None
        self._lock = threading.Lock()
        self._waiting_steps: set[object] = set()

    def sample(self, request: Request) -> Draw:
        """Draw the request's samples, and its response tree if it sets `alpha`, in one walk."""
        return self._draw(request, None)

    def sample_streaming(self, request: Request) -> Flow[Draw]:
        """Draw what `sample` draws, and emit the first sample's words as they are written."""
        # A stop text, or a call that only the tokenizer can read, could be shown by mistake.
        if not request.n or request.prompt.stop or (request.prompt.tools and self._has_parser):
            return (yield from perform(self.sample, request))
        return (yield from streamed(partial(self._draw, request)))

    def score(self, prompt: Prompt, actions: Sequence[Action], meter: Meter) -> list[Sample]:
        """Return each action as this model would write it, with its tokens' log-probabilities."""
        with self._exclusive():
            ids, replies = self.format.scoring_ids(prompt, actions)
            cursors = [SampleCursor(forced=reply) for reply in replies]
            request, limit = Request(prompt, temperature=0), self.format.context
            walk = Walk(self.runner, self.format, (), request, limit, lookahead=self._fast_path)
            if with_tokens := [cursor for cursor in cursors if cursor.forced]:
                walk.run(ids, (), with_tokens, lambda: meter.expired)
        meter.add(1, len(ids) + walk.generated)
        return [cursor.sample or Sample("") for cursor in cursors]

    def clear_cache(self) -> None:
        """Forget every prompt, in memory and on disk. The next step reads its whole prompt."""
        with self._exclusive():
            self.runner.clear()
            if self._saved:
                self._saved.disk.clear()

    def _draw(self, request: Request, on_samples: OnSamples | None) -> Draw:
        while True:
            with self._exclusive(request.background):
                draw = self._walk(request, on_samples)
            if draw is not None:
                return draw

    def _save_preamble(self, request: Request, ids: list[int]) -> None:
        """Keep the system prompt and the tools on disk. The conversation is never written."""
        if self._saved and self._saved.disk.is_on and isinstance(self.runner, TreeRunner):
            self.runner.save_beginning(storable_length(self.format, request, ids))

    @contextmanager
    def _exclusive(self, background: bool = False) -> Iterator[None]:
        """Hold the model's lock. Background walks stop when an agent's step is waiting for it."""
        step = object()
        if not background:
            self._waiting_steps.add(step)
        try:
            with self._lock, torch.inference_mode():
                self._waiting_steps.discard(step)
                try:
                    yield
                except (InputError, BudgetError):
                    raise
                except BaseException:
                    self.runner.clear()  # An interrupted pass may have half written the cache.
                    raise
        finally:
            self._waiting_steps.discard(step)

    def _walk(self, request: Request, on_samples: OnSamples | None) -> Draw | None:
        """Run one request. Returns None if a background request stopped for an agent's step."""
        prompt, opening = self.format.prompt_ids(request.prompt)
        prefix = request.prefix or self.format.given_tokens(opening)
        ids = prompt + [cast(int, token.id) for token in prefix]
        limit = request.max_tokens or self.format.default_max_tokens(prompt)
        limit = min(limit + len(opening) - len(prefix), self.format.context - len(ids))
        request = replace(request, until=self.format.in_common_syntax(request.until))
        walk = Walk(
            self.runner, self.format, self._end_tokens, request, limit, on_samples=on_samples
        )
        if self._speculation:
            walk.drafter = Drafter(self._speculation, ids, self._example_calls(request.prompt))
        meter, preempted = request.meter, False
        allowed = (meter.budget.tokens or float("inf")) - meter.tokens - len(prompt)

        def should_stop() -> bool:
            nonlocal preempted
            preempted = request.background and bool(self._waiting_steps)
            return preempted or meter.expired or walk.generated >= allowed

        cursors = [SampleCursor(random.Random(request.seed_of(i))) for i in range(request.n)]
        draw = walk.run(ids, prefix, cursors, should_stop)
        if preempted:
            return None
        self._save_preamble(request, prompt)
        if request.n and not walk.generated:
            raise BudgetError("Reading the prompt used up the step's budget: raise the budget.")
        meter.add(1, len(prompt) if request.n else 0, walk.generated)
        if request.prompt.tools and self._has_parser:
            for sample in {id(s): s for s in [*draw.samples, *(draw.paths or ())]}.values():
                sample.action = self._parsed_by_transformers(sample, prompt, request.prompt)
        return draw

    def _example_calls(self, prompt: Prompt) -> list[list[int]]:
        """Return a call to each tool with placeholder values, for the drafter to copy from."""
        schemas = list(prompt.tools.schemas.items())[:_MAX_EXAMPLE_CALLS]
        examples = []
        for name, schema in reversed(schemas):
            kinds = {
                key: prompt.tools.argument_schema(name, key).get("type")
                for key in schema.get("properties") or ()
            }
            values = {key: "x" if kind == "string" else 0 for key, kind in kinds.items()}
            action = Action(tool_calls=[ToolCall(name=name, arguments=values, id="000000000")])
            examples.append(self.format.codec.encode(self.format.reply_text(action)))
        return examples

    def _parsed_by_transformers(
        self, sample: Sample, ids: list[int], prompt: Prompt
    ) -> Action | None:
        """Parse a sample with the tokenizer's response template. Returns None without calls."""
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


def _context_length(config: Any, tokenizer: Any) -> int:
    config = config.get_text_config()
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return int(next(filter(None, limits), tokenizer.model_max_length))
