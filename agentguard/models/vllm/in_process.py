"""vLLM's offline engine, in this process."""

from __future__ import annotations

import threading
from typing import Any

from agentguard._internal.flow import Call, Flow
from agentguard.errors import needs_extra
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.meter import Meter
from agentguard.models.vllm.engine import TOP_LOGPROBS, Completion, Job, token_of

with needs_extra("vllm", "A vllm: model with no base_url"):
    import vllm


class InProcess:
    """The `Engine` for a `vllm.LLM`, which takes one batch at a time."""

    def __init__(
        self, name: str, llm: Any, options: dict[str, Any], template_options: dict[str, Any]
    ) -> None:
        self._llm = llm or vllm.LLM(name, **options)
        context = self._llm.llm_engine.model_config.max_model_len
        codec = TokenizerCodec(self._llm.get_tokenizer(), template_options)
        self.format = ChatFormat(codec, context)
        self._lock = threading.Lock()

    def complete(self, job: Job, meter: Meter) -> Flow[list[Completion]]:
        results = yield from self._generate(
            job.prompts,
            n=job.n,
            temperature=job.temperature,
            seed=job.seed,
            max_tokens=job.max_tokens,
            stop=list(job.stop),
            logprobs=TOP_LOGPROBS,
        )
        return [_completion(output) for result in results for output in result.outputs]

    def prompt_logprobs(self, prompts: list[list[int]], meter: Meter) -> Flow[list[list[float]]]:
        results = yield from self._generate(prompts, max_tokens=1, prompt_logprobs=0)
        return [
            [
                top[token].logprob
                for token, top in zip(prompt[1:], result.prompt_logprobs[1:], strict=True)
            ]
            for prompt, result in zip(prompts, results, strict=True)
        ]

    def _generate(self, prompts: list[list[int]], **sampling: Any) -> Flow[Any]:
        def generate() -> Any:
            with self._lock:
                inputs = [{"prompt_token_ids": ids} for ids in prompts]
                return self._llm.generate(inputs, vllm.SamplingParams(**sampling), use_tqdm=False)

        return (yield Call(generate))


def _completion(output: Any) -> Completion:
    tokens = [
        token_of(id, top[id].logprob, {other: entry.logprob for other, entry in top.items()})
        for id, top in zip(output.token_ids, output.logprobs, strict=True)
    ]
    stopped = output.finish_reason == "stop"
    return Completion(tokens, stopped, stopped and not isinstance(output.stop_reason, str))
