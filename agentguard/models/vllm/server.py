"""A vLLM server. Its own tokenizer and template are used, so nothing is downloaded."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import openai

from agentguard._internal.flow import Flow
from agentguard.errors import InputError, ModelError
from agentguard.messages import Message
from agentguard.messages.markup import certain_words
from agentguard.models.chat_format import ChatFormat
from agentguard.models.meter import Meter
from agentguard.models.protocol import Piece, Token
from agentguard.models.remote.connection import Connection
from agentguard.models.remote.relay import Relay
from agentguard.models.vllm.engine import TOP_LOGPROBS, Completion, Job, token_of

_SEPARATOR = "QzJ7xK"

# Turn these off explicitly, or vLLM takes them from the model's generation config.
_TRUE_DISTRIBUTION = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


class Server:
    """The `Engine` for a vLLM server, and the tokenizer of its `ChatFormat`."""

    def __init__(self, name: str, connection: Connection, template_options: dict[str, Any]) -> None:
        self._template_options = template_options
        self._name, self._connection = name, connection
        self._root = str(connection.client.base_url).rstrip("/").removesuffix("/v1")

    @cached_property
    def format(self) -> ChatFormat:
        try:
            return ChatFormat(self, self._post("tokenize", prompt="a")["max_model_len"])
        except (openai.NotFoundError, KeyError, TypeError) as error:
            raise ModelError(
                f"This is not a vLLM server that serves {self._name!r} ({error}): "
                f"check the name, or use openai:{self._name}."
            ) from error

    def render(
        self, messages: Sequence[Message], tools: Sequence[Message], *, open_reply: bool
    ) -> list[int]:
        body: dict[str, Any] = {
            "messages": list(map(_with_json_arguments, messages)),
            "tools": list(tools) or None,
        }
        body["chat_template_kwargs"] = self._template_options or None
        try:
            return list(self._post("tokenize", **body, add_generation_prompt=open_reply)["tokens"])
        except openai.BadRequestError as error:
            raise InputError(f"The server refuses these messages: {error.message}") from error

    def encode(self, text: str) -> list[int]:
        return list(self._post("tokenize", prompt=text, add_special_tokens=False)["tokens"])

    def decode(self, batch: Sequence[Sequence[int]]) -> list[str]:
        """Return the text of each run of ids. The runs are joined to need only one request."""
        separator, spelled = self._separator
        if len(batch) == 1:
            text: str = self._post("detokenize", tokens=[*separator, *batch[0]])["prompt"]
            return [text.partition(_SEPARATOR)[2]]
        joined = [token for ids in batch for token in (*ids, *separator)]
        return self.decode([joined])[0].split(spelled)[:-1]

    @cached_property
    def _separator(self) -> tuple[list[int], str]:
        ids = self.encode(_SEPARATOR)
        twice = self._post("detokenize", tokens=ids * 2)["prompt"]
        return ids, twice.partition(_SEPARATOR)[2]

    def complete(self, job: Job, meter: Meter) -> Flow[list[Completion]]:
        body = {
            "model": self._name,
            "prompt": job.prompts,
            "n": job.n,
            "temperature": job.temperature,
            "seed": job.seed,
            "max_tokens": job.max_tokens,
            "stop": list(job.stop),
            "logprobs": TOP_LOGPROBS,
            "return_tokens_as_token_ids": True,
            "skip_special_tokens": False,
            "stream": job.stream,
            **_TRUE_DISTRIBUTION,
        }
        call = self._connection.call("/completions", body, meter.deadline)
        if not job.stream:
            choices = sorted((yield call)["choices"], key=lambda choice: choice["index"])
            return [_completion([choice]) for choice in choices]
        text = shown = ""

        def describe(event: dict[str, Any]) -> tuple[Piece, bool]:
            nonlocal text, shown
            text += "".join(choice["text"] for choice in event["choices"])
            before, shown = shown, certain_words(text, self.format.syntax)
            return Piece(shown[len(before) :]), False

        relay = Relay[dict[str, Any]]()
        events = yield from relay.read(call.blocking, call.awaitable, describe, meter)
        parts = [choice for event in events for choice in event["choices"]]
        if not parts or not (parts[-1]["finish_reason"] or relay.timed_out):
            raise ModelError(f"The stream from {self._name} broke off before its end: retry.")
        return [_completion(parts)._replace(streamed=relay.text)]

    def prompt_logprobs(self, prompts: list[list[int]], meter: Meter) -> Flow[list[list[float]]]:
        body = {"model": self._name, "prompt": prompts, "max_tokens": 1, "prompt_logprobs": 0}
        reply = yield self._connection.call("/completions", body, meter.deadline)
        choices = sorted(reply["choices"], key=lambda choice: choice["index"])
        return [
            [
                entry[str(token)]["logprob"]
                for token, entry in zip(prompt[1:], choice["prompt_logprobs"][1:], strict=True)
            ]
            for prompt, choice in zip(prompts, choices, strict=True)
        ]

    def _post(self, path: str, **body: Any) -> Any:
        return self._connection.call(
            f"{self._root}/{path}", {"model": self._name, **body}
        ).blocking()


def _completion(parts: list[dict[str, Any]]) -> Completion:
    tokens: list[Token] = []
    for logprobs in filter(None, (part.get("logprobs") for part in parts)):
        columns = (logprobs[key] for key in ("tokens", "token_logprobs", "top_logprobs"))
        for name, logprob, top in zip(*columns, strict=True):
            tokens.append(token_of(_id(name), logprob, {_id(n): p for n, p in top.items()}))
    stopped = parts[-1]["finish_reason"] == "stop"
    return Completion(
        tokens, stopped, stopped and not isinstance(parts[-1].get("stop_reason"), str)
    )


def _id(name: str) -> int:
    return int(name.removeprefix("token_id:"))


def _with_json_arguments(message: Message) -> Message:
    calls = [
        {
            **call,
            "function": {
                **call["function"],
                "arguments": json.dumps(call["function"]["arguments"]),
            },
        }
        for call in message.get("tool_calls", ())
    ]
    return {**message, "tool_calls": calls} if calls else message
