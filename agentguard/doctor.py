"""Finding out what a model and its endpoint can really do, with a few tiny requests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agentguard._internal.flow import perform, run
from agentguard.conformance import Check
from agentguard.messages import Action, Record
from agentguard.models import Meter, Model, Prompt, Request, Sample, Scorer
from agentguard.models.openai import OpenAIModel
from agentguard.models.remote.hosted import HostedModel
from agentguard.models.vllm import VllmModel
from agentguard.selection import Reader
from agentguard.selection.sampler import Basis
from agentguard.wire import ChatRequest

_QUESTION = "Name one colour, in one word."
_TOOL = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}
_BEGUN = "one, two, three, four,"
_ROOM = 1024
"""Enough for a reasoning model to reach its answer."""


class Report(Record):
    """What a model can do, and so what the guard's confidence will rest on."""

    model: str
    checks: dict[str, Check]
    basis_for_text: Basis
    basis_for_tool_calls: Basis
    tree: str
    advice: str = ""


def probe(model: Model, scorer: Scorer | None = None) -> Report:
    """Try a model with about ten small requests. One that never answers raises its error."""
    question = Prompt.checked(_QUESTION, None)
    samples = _draw(model, question, n=2)
    reader = Reader(question.tools)
    on_text = bool(samples) and all(reader.read(sample).layout for sample in samples)
    checks = {
        "n": _attempt(_choices, model),
        "logprobs_on_text": Check(works=on_text),
        "logprobs_on_tool_calls": _attempt(_logprobs_on_calls, model),
        "logprobs_before_temperature": _attempt(_raw_logprobs, model)
        if on_text
        else Check(works=None),
        "prefill": _attempt(_prefill, model),
        "scoring": _attempt(_scoring, model),
    }
    if scorer:
        checks["scorer"] = _attempt(_scoring, scorer)
    has_scorer = scorer and checks["scorer"].works
    fallback: Basis = "scorer" if has_scorer else "votes"
    usable = model.capabilities.raw_logprobs
    on_calls = checks["logprobs_on_tool_calls"].works
    advice = ""
    if usable and checks["logprobs_before_temperature"].works is False:
        advice = "Confidence would be too high: set temperature=1, or raw_logprobs=False."
    elif checks["scoring"].works and not model.capabilities.trees:
        advice = f"This is a vLLM server: vllm:{model.name} gives full trees and scoring."
    elif not on_calls and not has_scorer:
        advice = "Tool calls are chosen by votes. A small local scorer can break their ties."
    return Report(
        model=model.name,
        checks=checks,
        basis_for_text="logprobs" if on_text and usable else fallback,
        basis_for_tool_calls="logprobs" if on_calls and usable else fallback,
        tree="full" if model.capabilities.trees else "partial" if on_text and usable else "none",
        advice=advice,
    )


def _attempt(check: Callable[[Any], Check], model: object) -> Check:
    try:
        return check(model)
    except Exception as error:
        return Check(works=False, detail=" ".join(str(error).split())[:160])


def _draw(model: Model, prompt: Prompt, **options: Any) -> list[Sample]:
    limit = _ROOM if isinstance(model, HostedModel) else 48
    options.setdefault("max_tokens", limit)
    request = Request(prompt, **options)
    return run(perform(model.sample, request)).samples


def _choices(model: Model) -> Check:
    meter = Meter()
    samples = _draw(model, Prompt.checked(_QUESTION, None), n=2, meter=meter, seed=1)
    detail = f"{len(samples)} samples took {meter.requests} request{'s' * (meter.requests > 1)}"
    return Check(works=len(samples) == 2 and meter.requests == 1, detail=detail)


def _logprobs_on_calls(model: Model) -> Check:
    for choice in (None, "required"):
        prompt = Prompt.checked("What is the weather in Paris?", [_TOOL], tool_choice=choice)
        for proposal in map(Reader(prompt.tools).read, _draw(model, prompt)):
            if proposal.action.tool_calls:
                return Check(works=proposal.layout is not None)
    return Check(works=None, detail="the model called no tool")


def _raw_logprobs(model: Model) -> Check:
    """Check that log-probabilities ignore the temperature.

    If they follow it, the gap between the two likeliest tokens doubles at half the temperature.
    """
    gaps = []
    for temperature in (1.0, 0.5):
        tokens = _draw(model, Prompt.checked(_QUESTION, None), temperature=temperature)[0].tokens
        if not tokens:
            return Check(works=False, detail="they follow the temperature, so they are not used")
        top = tokens[0].top
        gaps.append(top[0].logprob - top[1].logprob if len(top) > 1 else 0)
    if gaps[0] < 0.1:
        return Check(works=None, detail="too few alternatives to tell")
    return Check(works=gaps[1] < 1.5 * gaps[0])


def _prefill(model: Model) -> Check:
    if not isinstance(model, OpenAIModel):
        return Check(works=model.capabilities.trees)
    messages = [
        {"role": "user", "content": "Count to ten in words."},
        {"role": "assistant", "content": _BEGUN},
    ]
    prompt = Prompt.checked(messages, None)
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    continuing = model.given(model.codec, model.codec.write_request(ChatRequest(messages)) | flags)
    text = _draw(continuing, prompt, temperature=0, max_tokens=16)[0].text
    return Check(works=text.removeprefix(_BEGUN).strip().lower().startswith("five"))


def _scoring(model: object) -> Check:
    scorer: object = model
    if isinstance(model, OpenAIModel):
        scorer = VllmModel(model.name, client=model.connection.client)
    if not isinstance(scorer, Scorer):
        return Check(works=False)
    try:
        scored = run(
            perform(scorer.score, Prompt.checked(_QUESTION, None), [Action(text="Red")], Meter())
        )
    except Exception:
        if not isinstance(model, OpenAIModel):
            raise
        return Check(works=False)
    return Check(works=bool(scored[0].tokens))
