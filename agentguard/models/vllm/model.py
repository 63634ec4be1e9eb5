"""Samples, full response trees and scores from vLLM."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from agentguard._internal.flow import Call, Flow
from agentguard.messages import Action
from agentguard.models.chat_format import checked_template_options
from agentguard.models.meter import Meter
from agentguard.models.openai import Client, connect
from agentguard.models.protocol import (
    PLACEHOLDER_LOGPROB,
    Capabilities,
    Draw,
    Prompt,
    Request,
    Sample,
    Token,
)
from agentguard.models.remote import Reply, draw_concurrently
from agentguard.models.vllm.engine import Completion, Engine, Job
from agentguard.models.vllm.forks import Forks
from agentguard.models.vllm.server import Server

_BRANCH_TOKENS = 64
"""The most tokens in one request for a branch. Prose usually drops below alpha sooner."""
_NEGLIGIBLE = math.log(1e-6)


class VllmModel:
    """A vLLM model: on a server with `base_url` or `client`, and otherwise in this process.

    In this process it uses `llm`, or else makes `vllm.LLM(name, **options)`.
    `template_options` are variables for the chat template, such as `{"enable_thinking": False}`.
    """

    capabilities = Capabilities(trees=True)

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Client | None = None,
        llm: Any = None,
        template_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.name = name
        self.template_options = checked_template_options(template_options)
        self._engine: Engine
        if client or base_url:
            connection = connect(client, base_url, api_key, "VLLM_API_KEY")
            self._engine = Server(name, connection, self.template_options)
            self.serving = str(connection.client.base_url)
        else:
            from agentguard.models.vllm.in_process import InProcess

            self._engine = InProcess(name, llm, options, self.template_options)
        self._end_tokens: set[int] = set()

    def sample(self, request: Request) -> Flow[Draw]:
        """Draw `request.n` samples in one request or, if that is 0, grow the response tree."""
        prompt, opening = yield Call(partial(self._prompt, request.prompt))
        chat = self._engine.format
        limit = request.max_tokens or (yield Call(partial(chat.default_max_tokens, prompt)))
        limit = min(len(opening) + limit, chat.context - len(prompt))
        request = replace(request, until=chat.in_common_syntax(request.until))
        if not request.n:
            return (yield from self._explore(request, prompt, request.prefix or opening, limit))

        def send(_: int) -> Flow[Reply]:
            job = Job(
                [],
                limit - len(opening),
                request.n,
                request.decoding_temperature,
                request.seed_of(0),
                request.prompt.stop,
                request.stream and not request.prompt.stop and not opening,
            )
            return Reply(None, (yield from self._continue(job, prompt, [opening], request.meter)))

        return Draw((yield from draw_concurrently(request, [request.n], send)))

    def score(self, prompt: Prompt, actions: Sequence[Action], meter: Meter) -> Flow[list[Sample]]:
        """Return each action as the model would write it, with its tokens' log-probabilities."""
        ids, replies = yield Call(lambda: self._engine.format.scoring_ids(prompt, actions))
        prompts = [ids + reply for reply in replies]
        meter.add(1, sum(map(len, prompts)))
        rows = yield from self._engine.prompt_logprobs(prompts, meter)
        paths = [
            [Token(id, "", logprob) for id, logprob in zip(reply, row[len(ids) - 1 :], strict=True)]
            for reply, row in zip(replies, rows, strict=True)
        ]
        return list(map(self._sample, (yield Call(partial(self._spelled, paths)))))

    def _prompt(self, prompt: Prompt) -> tuple[list[int], list[Token]]:
        chat = self._engine.format
        ids, opening = chat.prompt_ids(prompt)
        if not self._end_tokens:
            # vLLM does not list its end tokens. Start with the template's; `_continue` adds more.
            closer = chat.codec.encode(chat.template.turn_end.strip())
            self._end_tokens.update(closer if len(closer) == 1 else ())
        return ids, chat.given_tokens(opening)

    def _explore(
        self, request: Request, prompt: list[int], root: Sequence[Token], limit: int
    ) -> Flow[Draw]:
        """Grow the tree in rounds. Each round continues all new branches in one request."""
        forks, meter = Forks(request, len(root)), request.meter
        paths = new = list(request.known)
        while stems := forks.beside(new, limit):
            ended = [
                stem for stem in stems if stem[-1].id in self._end_tokens or len(stem) >= limit
            ]
            stems = [stem for stem in stems if stem not in ended]
            spelled = yield Call(partial(self._spelled, ended))
            paths = paths + [
                self._sample(stem, stem[-1].id in self._end_tokens) for stem in spelled
            ]
            if not stems:
                break
            if not meter.affordable(1, len(prompt) * len(stems)):
                return Draw([], paths, cut=True)
            job = Job(
                [], min(_BRANCH_TOKENS, limit - max(map(len, stems))), stop=request.prompt.stop
            )
            new = yield from self._continue(job, prompt, stems, meter)
            paths = paths + new
            if request.on_paths:
                request.on_paths(paths)
        return Draw([], paths, forks.cut)

    def _continue(
        self, job: Job, prompt: list[int], stems: Sequence[Sequence[Token]], meter: Meter
    ) -> Flow[list[Sample]]:
        prompts = [prompt + [cast(int, token.id) for token in stem] for stem in stems]
        meter.add(requests=1)
        completions: list[Completion]
        completions = yield from self._engine.complete(job._replace(prompts=prompts), meter)
        meter.add(0, sum(map(len, prompts)), sum(len(c.tokens) for c in completions))
        self._end_tokens |= {cast(int, c.tokens[-1].id) for c in completions if c.by_end_token}
        paths = [[*stems[i // job.n], *c.tokens] for i, c in enumerate(completions)]
        samples = []
        for tokens, completion in zip(
            (yield Call(partial(self._spelled, paths))), completions, strict=True
        ):
            sample = self._sample(tokens, completion.stopped)
            sample.streamed = completion.streamed
            if any(token.logprob <= PLACEHOLDER_LOGPROB for token in tokens):
                sample.tokens = ()
            samples.append(sample)
        return samples

    def _sample(self, tokens: Sequence[Token], finished: bool = True) -> Sample:
        return replace(Sample.of(tokens, finished), syntax=self._engine.format.syntax)

    def _spelled(self, paths: list[list[Token]]) -> list[list[Token]]:
        """Return the paths with each token's text filled in, decoding new ids in one batch."""
        chat, ends = self._engine.format, self._end_tokens

        def worth_naming(token: Token) -> list[Token]:
            return [other for other in token.top if other.logprob > _NEGLIGIBLE]

        chat.texts(
            (cast(int, t.id),)
            for path in paths
            for token in path
            for t in (token, *worth_naming(token))
        )

        def alone(token: Token) -> Token:
            text = "" if token.id in ends else chat.piece((), cast(int, token.id))[0]
            return token._replace(text=text)

        spelled = []
        for path in paths:
            words = chat.given_tokens([cast(int, t.id) for t in path if t.id not in ends])
            texts = iter(token.text for token in words)
            spelled.append(
                [
                    Token(
                        t.id,
                        "" if t.id in ends else next(texts),
                        t.logprob,
                        list(map(alone, worth_naming(t))),
                    )
                    for t in path
                ]
            )
        return spelled
