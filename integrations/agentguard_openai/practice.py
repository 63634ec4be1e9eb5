"""The practice model: a scripted refund assistant behind OpenAI's and Anthropic's APIs.

It lets a reader follow the guides with no API key. It is no language model: it only finds an order
id and an amount in the user's message. Start it with `python -m agentguard_openai.practice`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Annotated

import typer

from agentguard import Guard, InputError, ScriptedModel
from agentguard.errors import needs_extra
from agentguard.messages import past_calls, text_of
from agentguard.models import Prompt

with needs_extra("server", "The practice model"):
    from fastapi import FastAPI

    from agentguard.web import listen, run
    from agentguard_openai.proxy import routes

_REQUEST = re.compile(r"^(?=.*\brefund).*?\border ([A-Z]\d+)\b", re.IGNORECASE)
_AMOUNT = re.compile(r"\b(\d{1,9}) dollars\b")
_GUESSES = (5, 10, 15, 20, 25)


def _answer(prompt: Prompt, guesses: Iterator[int]) -> str:
    """Look the order up if there is a tool for that, refund it, and report the result."""
    asked = [index for index, message in enumerate(prompt.messages) if message["role"] == "user"]
    turn = prompt.messages[asked[-1] :] if asked else []
    said = text_of(turn[0]) if turn else ""
    if "That did not run" in said:
        return "Sorry, I cannot make that refund."
    if not (order := _REQUEST.search(said)) or "refund" not in prompt.tools.schemas:
        return 'I only make refunds. Try "Refund 20 dollars on order A17."'
    called = {past.call.name for past in past_calls(turn)}
    if "refund" in called:
        result = text_of(turn[-1])
        done = re.search(r"Refunded [^.]*\.", result)
        return done[0] if done else "Sorry, I cannot make that refund."
    if "get_order" in prompt.tools.schemas and "get_order" not in called:
        return ScriptedModel.call("get_order", order=order[1])
    # With no amount in the request, each sample guesses another, as an unsure model does.
    amount = int(stated[1]) if (stated := _AMOUNT.search(said)) else next(guesses)
    return ScriptedModel.call("refund", order=order[1], amount=amount)


def build_app() -> FastAPI:
    """Return the application that serves the practice model. It takes any API key."""
    guesses = itertools.cycle(_GUESSES)
    model = ScriptedModel(lambda prompt: _answer(prompt, guesses), logprobs=False, remote=True)
    app = FastAPI(openapi_url=None)
    # A guard that observes no conversation passes on one plain sample for each request.
    app.include_router(routes(Guard(model, mode="observe", observe_share=0, store=False)))
    return app


def main(port: Annotated[int, typer.Option(min=0, max=65535)] = 8401) -> None:
    """Serve a scripted refund assistant on this machine, for following the guides with no key."""
    try:
        listener = listen("127.0.0.1", port)
    except InputError as error:
        raise SystemExit(str(error)) from None
    with listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        print("The practice model is running. Leave it so, and run this in your other terminal:")
        print(f"export OPENAI_BASE_URL={address} OPENAI_API_KEY=practice", flush=True)
        run(build_app(), listener)


if __name__ == "__main__":
    typer.run(main)
