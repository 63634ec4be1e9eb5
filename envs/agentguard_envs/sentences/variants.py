"""Rewording a sentence without changing its grammar or its meaning.

A random graph does not make a natural sentence, so a given sentence serves as the template. A model
offers other words for its nouns and adjectives, a seed picks among them, and the model then checks
each result against the original.
"""

from __future__ import annotations

import random
import re
from typing import Any

from agentguard._internal.flow import run
from agentguard.models import Model, load_model
from agentguard.models.questions import says_yes, short_answer
from agentguard_envs.base import chat

_ASK_FOR_WORDS = (
    "List the nouns and adjectives of the sentence, one on each line. After each, give three "
    "other words that could stand in its place without changing the meaning.",
    "The old road was a pleasant surprise.",
    "old: ancient, aged, timeworn\nroad: street, lane, route\n"
    "pleasant: welcome, nice, delightful\nsurprise: discovery, find, revelation",
)
_ASK_IF_SAME = "Do the two sentences mean the same? Answer Yes or No."
_TOKENS_A_WORD = 16
_DRAWS_A_VARIANT = 4
_LISTED = re.compile(r"^\W*(\w[\w'-]*)\W*:(.+)$", re.MULTILINE)
_ALTERNATIVE = re.compile(r"\w[\w' -]*\w")
_WORD = re.compile(r"(?P<article>\b[Aa]n? )?(?P<word>\w[\w'-]*)")


def variants(sentence: str, model: Any, n: int = 3, seed: int = 0) -> list[str]:
    """Return up to `n` different rewordings of an English sentence.

    There are fewer if the model offers too few words, or finds that they change the meaning.
    `model` is a model or its name. It gets one request, and then at most four for each variant.
    """
    model, rng = load_model(model), random.Random(f"{seed} {sentence}")
    alternatives = _alternatives(sentence, model)
    drawn = (_reworded(sentence, alternatives, rng) for _ in range(n * _DRAWS_A_VARIANT))
    found: list[str] = []
    for text in dict.fromkeys(drawn):
        if len(found) < n and text != sentence and _means_the_same(sentence, text, model):
            found.append(text)
    return found


def _alternatives(sentence: str, model: Model) -> dict[str, list[str]]:
    """Return the words that the model offers for each noun and adjective, by its lower case."""
    messages = chat(*_ASK_FOR_WORDS, sentence)["messages"]
    answer = run(short_answer(model, messages, _TOKENS_A_WORD * len(sentence.split())))
    return {word.lower(): _ALTERNATIVE.findall(others) for word, others in _LISTED.findall(answer)}


def _reworded(sentence: str, alternatives: dict[str, list[str]], rng: random.Random) -> str:
    def replacement(match: re.Match[str]) -> str:
        article, old = match["article"], match["word"]
        new = rng.choice([old, *alternatives.get(old.lower(), ())])
        if new == old:
            return match[0]
        if old[0].isupper():
            new = new[0].upper() + new[1:]
        return f"{article[0]}{'n' * (new[0].lower() in 'aeiou')} {new}" if article else new

    return _WORD.sub(replacement, sentence)


def _means_the_same(sentence: str, variant: str, model: Model) -> bool:
    messages = chat(_ASK_IF_SAME, f"1. {sentence}\n2. {variant}\n{_ASK_IF_SAME}")["messages"]
    return says_yes(run(short_answer(model, messages, 3)))
