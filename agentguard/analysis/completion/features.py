"""Features of how a conversation stops, for whole conversations and for cut-off copies."""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from agentguard.analysis.briefs import dialogue
from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Conversation
from agentguard.traces.dialects import calls_of

_MESSAGE_FEATURES, _PROGRESS_FEATURES = 1 << 17, 1 << 14
FEATURE_COUNT = _MESSAGE_FEATURES + _PROGRESS_FEATURES
_WEIGHTS = (1.0, 1.0, 0.7)
"""The weights of the words of the last message, and of the two messages before it."""
_CUTS = 3
# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u9fff\u0e00-\u0e7f]|\w+|[?!\uff1f]")


def _shape_and_terms(message: Json) -> tuple[str, list[str]]:
    """Return a message's shape (its role, any question, the tools called) and its words."""
    text, role = text_of(message), message["role"][0]
    words = WORD.findall(text[:200].lower())[:25] + WORD.findall(text[200:][-200:].lower())[-25:]
    shape = role + ("?" if words[-1:] == ["?"] else "" if words else "0")
    for call in calls_of(message):
        shape += "+" + call["function"]["name"]
        words += ["@" + word for word in WORD.findall(call["function"]["arguments"][:100].lower())]
    terms = [*words, *map(" ".join, pairwise(words)), *(f"${word}" for word in words[-3:])]
    return ascii(shape), [role + term for term in dict.fromkeys(terms)]


def _features(messages: Sequence[Json], length: int) -> list[tuple[str, float]]:
    # The length is capped, or an agent's limit on steps would be learned as a way to finish.
    features, shapes = [(f"length {min(length, 4)}", 0.5)], ""
    for place, weight in enumerate(_WEIGHTS[:length]):
        shape, terms = _shape_and_terms(messages[length - 1 - place])
        shapes += shape
        value = weight / max(len(terms), 1) ** 0.5
        features += [(shapes, 0.5), (f"{place}{shape[1]}", 0.3)]
        features += [(f"{place}{term}", value) for term in terms]
    return features


def _progress(messages: Sequence[Json], length: int) -> list[tuple[str, float]]:
    """Describe how far the work has got, by the latest result of a tool."""
    results = (messages[at] for at in reversed(range(length)) if messages[at]["role"] == "tool")
    latest, speaker = next(results, None), messages[length - 1]["role"] if length else ""
    words = dict.fromkeys(WORD.findall(text_of(latest)[:200].lower()) if latest else ())
    return [(f"{speaker} {bool(latest)}", 0.5), *((w, 0.7 / len(words) ** 0.5) for w in words)]


def feature_rows(prefixes: Sequence[tuple[Sequence[Json], int]]) -> Any:
    """Return a sparse row for each pair of messages and the length at which they stop."""
    if not prefixes:
        return sparse.csr_matrix(np.zeros((0, FEATURE_COUNT), np.float32))
    blocks = (
        FeatureHasher(size, input_type="pair", dtype=np.float32).transform(starmap(read, prefixes))
        for size, read in ((_MESSAGE_FEATURES, _features), (_PROGRESS_FEATURES, _progress))
    )
    return sparse.hstack(list(blocks), format="csr")


def _odds_factor(messages: Sequence[Json]) -> float:
    """Return how many times likelier than usual it is that a conversation ending so is finished.

    Once tools have run and the agent has reported back, many users leave without a goodbye. Most
    conversations do go on from such a reply, so cut-off copies make it look unfinished.
    """
    last = messages[-1] if messages else {"role": ""}
    if last["role"] != "assistant" or calls_of(last) or all(m["role"] != "tool" for m in messages):
        return 1
    return 3 if re.search("[?\uff1f\u061f]", text_of(last)) else 10


def _state(messages: Sequence[Json], length: int) -> tuple[str, str]:
    """Return who spoke last, and which tools were just called or answered."""
    if not length:
        return "", ""
    last = messages[length - 1]
    caller = next(
        (m for m in messages[max(0, length - 4) : length][::-1] if m["role"] != "tool"), last
    )
    speaker = last["role"] + " calling" * bool(calls_of(last))
    return speaker, " ".join(sorted({call["function"]["name"] for call in calls_of(caller)}))


class Cut(NamedTuple):
    """A copy of a conversation that stops early."""

    owner: str
    """The conversation's id."""
    hard: bool
    """True if the copy ends with the original's last speaker, and so resembles a real ending."""
    state: tuple[str, str]
    stands_for: float
    """How many of the conversation's possible cuts this one stands for. 0 if drawn only as hard."""


@dataclass
class EndFeatures:
    """The features of whole conversations and of their cut-off copies.

    `whole` has a row for each conversation, and `states` has the `_state` that each ends in. `cut`
    has a row for each of `cuts`. `odds_factors` has each conversation's `_odds_factor`.
    """

    whole: Any
    states: list[tuple[str, str]]
    cut: Any
    cuts: list[Cut]
    odds_factors: Any

    @classmethod
    def of(cls, conversations: Sequence[Conversation], seeds: Mapping[str, int]) -> EndFeatures:
        """Compute the features. Only conversations whose id has a seed in `seeds` are cut."""
        said = {c.id: dialogue(c.messages) for c in conversations}
        places, cuts = [], []
        for id in filter(seeds.__contains__, said):
            messages, rng = said[id], random.Random(seeds[id])
            states = {length: _state(messages, length) for length in range(1, len(messages))}
            closer = _state(messages, len(messages))[0]
            hard = [length for length, state in states.items() if state[0] == closer]
            even = rng.sample(list(states), min(_CUTS, len(states)))
            for length in dict.fromkeys(rng.sample(hard, min(_CUTS, len(hard))) + even):
                places.append((messages, length))
                share = len(states) / len(even) * (length in even)
                cuts.append(Cut(id, length in hard, states[length], share))
        ends = [(messages, len(messages)) for messages in said.values()]
        factors = np.array(list(map(_odds_factor, said.values())))
        end_states = [_state(*end) for end in ends]
        return cls(feature_rows(ends), end_states, feature_rows(places), cuts, factors)

    @classmethod
    def joined(cls, parts: Sequence[EndFeatures]) -> EndFeatures:
        """Concatenate the features of several batches of conversations."""
        return cls(
            sparse.vstack([part.whole for part in parts], format="csr"),
            [state for part in parts for state in part.states],
            sparse.vstack([part.cut for part in parts], format="csr"),
            [cut for part in parts for cut in part.cuts],
            np.concatenate([part.odds_factors for part in parts]),
        )

    def only(self, conversations: Any, cuts: Any) -> EndFeatures:
        """Keep the conversations and the cuts that two boolean masks select."""
        return EndFeatures(
            self.whole[conversations],
            list(compress(self.states, conversations)),
            self.cut[cuts],
            list(compress(self.cuts, cuts)),
            self.odds_factors[conversations],
        )

    def broken_off(self) -> Any:
        """Return a mask of the conversations that stop mid-turn, where most others continue.

        These are left out of training, so that a crash that recurs is not learned as an ending.
        """
        ends: Counter[Any] = Counter([*self.states, *(state[0] for state in self.states)])
        passes: defaultdict[Any, float] = defaultdict(float)
        for cut in self.cuts:
            passes[cut.state] += cut.stands_for
            passes[cut.state[0]] += cut.stands_for
        closer = max(dict(self.states), key=lambda who: ends[who] / (ends[who] + passes[who] + 5))
        return np.array(
            [state[0] != closer and ends[state] < passes[state] for state in self.states]
        )
