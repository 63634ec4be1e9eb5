"""A plain question to a model, with no guard around it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from agentguard._internal.flow import Flow, perform
from agentguard.messages import Message
from agentguard.messages.markup import visible_text
from agentguard.models.protocol import Model, Prompt, Request


def short_answer(model: Model, messages: Sequence[Message], tokens: int) -> Flow[str]:
    """Return the model's greedy reply without its thoughts. `tokens` is the length expected."""
    # A hosted or thinking model may spend any number of tokens on thought before a short answer.
    limit = None if model.capabilities.remote or model.capabilities.thinks else tokens
    request = Request(Prompt(messages), temperature=0, max_tokens=limit, logprobs=False)
    (sample,) = (yield from perform(model.sample, request)).samples
    text = sample.action.text if sample.action else sample.text
    return visible_text(text, sample.syntax).strip()


def says_yes(answer: str) -> bool:
    """Return whether an answer begins with the word "yes"."""
    return bool(re.match(r"\W*yes\b", answer, re.IGNORECASE))
