"""Learning how conversations end from the logs alone: whole ones against cut-off copies."""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from agentguard.errors import InputError
from agentguard.messages import Json, text_of
from agentguard.traces.conversation import Conversation
from agentguard.traces.dialects import calls_of

FEWEST = 20
MOST_TRAINED = 4000
FOLDS = 4
_FEATURES = 1 << 17
_WEIGHTS = (1.0, 1.0, 0.7)
"""Of the last message, and of the two before it."""
_CUTS = 3
_RECOGNISABLE = 0.3
"""The least share of conversations that must outscore nine cut-off copies in ten."""
_ROUNDS = ((0.01, 0.47), (0.1, 0.25), (0.3, 0.2), (1.5, 0))
"""Each fit's freedom, and the probability below which it drops a logged conversation."""
# Scripts with no spaces are read a character at a time.
_WORD = re.compile(r"[\u3040-\u9fff\u0e00-\u0e7f]|\w+|[?!\uff1f]")


def dialogue(messages: Iterable[Json]) -> list[Json]:
    return [message for message in messages if message["role"] not in ("system", "developer")]


def _described(message: Json) -> tuple[str, list[str]]:
    text, role = text_of(message), message["role"][0]
    words = _WORD.findall(text[:200].lower())[:25] + _WORD.findall(text[200:][-200:].lower())[-25:]
    shape = role + ("?" if words[-1:] == ["?"] else "" if words else "0")
    for call in calls_of(message):
        shape += "+" + call["function"]["name"]
        words += ["@" + word for word in _WORD.findall(call["function"]["arguments"][:100].lower())]
    terms = [*words, *map(" ".join, pairwise(words)), *(f"${word}" for word in words[-3:])]
    return ascii(shape), [role + term for term in dict.fromkeys(terms)]


def _features(messages: Sequence[Json], length: int) -> list[tuple[str, float]]:
    # Length beyond this is left out, or a limit on steps would be learned as a way to finish.
    features, shapes = [(f"length {min(length, 4)}", 0.5)], ""
    for place, weight in enumerate(_WEIGHTS[:length]):
        shape, terms = _described(messages[length - 1 - place])
        shapes += shape
        value = weight / max(len(terms), 1) ** 0.5
        features += [(shapes, 0.5), (f"{place}{shape[1]}", 0.3)]
        features += [(f"{place}{term}", value) for term in terms]
    return features


def rows_of(prefixes: Sequence[tuple[Sequence[Json], int]]) -> Any:
    if not prefixes:
        return sparse.csr_matrix(np.zeros((0, _FEATURES), np.float32))
    hasher = FeatureHasher(_FEATURES, input_type="pair", dtype=np.float32)
    return hasher.transform(_features(*prefix) for prefix in prefixes)


def _state(messages: Sequence[Json], length: int) -> tuple[str, str]:
    """Who spoke last, and which tools were just called or answered."""
    if not length:
        return "", ""
    last = messages[length - 1]
    caller = next(
        (m for m in messages[max(0, length - 4) : length][::-1] if m["role"] != "tool"), last
    )
    speaker = last["role"] + " calling" * bool(calls_of(last))
    return speaker, " ".join(sorted({call["function"]["name"] for call in calls_of(caller)}))


class Cut(NamedTuple):
    owner: str
    hard: bool
    """The speaker who closes the conversation has just spoken."""
    state: tuple[str, str]
    stands_for: float
    """How many of its conversation's places, for a cut that was drawn evenly."""


@dataclass
class Material:
    """The features of whole conversations and of their cut-off copies."""

    whole: Any
    states: list[tuple[str, str]]
    cut: Any
    cuts: list[Cut]

    @classmethod
    def of(cls, conversations: Sequence[Conversation], seeds: Mapping[str, int]) -> Material:
        """Only those that have a seed are cut."""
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
        return cls(rows_of(ends), [_state(*end) for end in ends], rows_of(places), cuts)

    @classmethod
    def joined(cls, parts: Sequence[Material]) -> Material:
        return cls(
            sparse.vstack([part.whole for part in parts], format="csr"),
            [state for part in parts for state in part.states],
            sparse.vstack([part.cut for part in parts], format="csr"),
            [cut for part in parts for cut in part.cuts],
        )

    def only(self, conversations: Any, cuts: Any) -> Material:
        return Material(
            self.whole[conversations],
            list(compress(self.states, conversations)),
            self.cut[cuts],
            list(compress(self.cuts, cuts)),
        )

    def broken_off(self) -> Any:
        """Those that stop mid-turn, where most go on. A crash that recurs is then no ending."""
        ends: Counter[Any] = Counter([*self.states, *(state[0] for state in self.states)])
        passes: defaultdict[Any, float] = defaultdict(float)
        for cut in self.cuts:
            passes[cut.state] += cut.stands_for
            passes[cut.state[0]] += cut.stands_for
        closer = max(dict(self.states), key=lambda who: ends[who] / (ends[who] + passes[who] + 5))
        return np.array(
            [state[0] != closer and ends[state] < passes[state] for state in self.states]
        )


@dataclass
class Endings:
    weights: Any
    bias: float

    def probabilities(self, rows: Any) -> Any:
        return expit(rows @ self.weights + self.bias)

    def probability(self, messages: Iterable[Json]) -> float:
        said = dialogue(messages)
        return float(self.probabilities(rows_of([(said, len(said))]))[0])

    def to_json(self) -> Json:
        places = np.flatnonzero(np.abs(self.weights) > 1e-3)
        values = self.weights[places].astype(float).round(4).tolist()
        return {"version": 1, "bias": self.bias, "places": places.tolist(), "values": values}

    @classmethod
    def from_json(cls, stored: Json) -> Endings:
        if stored["version"] != 1:
            raise InputError("The completion model is from a newer agentguard: upgrade.")
        weights = np.zeros(_FEATURES)
        weights[stored["places"]] = stored["values"]
        return cls(weights, stored["bias"])


def _fit(material: Material) -> Endings:
    """Some logged conversations are themselves unfinished. Blunt fits find these and drop them."""
    whole = material.whole[~material.broken_off()]
    rows = sparse.vstack([whole, material.cut], format="csr")
    used = np.unique(rows.indices)
    is_whole = np.arange(rows.shape[0]) < whole.shape[0]
    rows, kept = rows[:, used], np.ones(len(is_whole), bool)
    for strength, bar in _ROUNDS:
        strength *= max(1, (300 / whole.shape[0]) ** 0.75)
        model = LogisticRegression(
            C=strength, solver="liblinear", class_weight="balanced", random_state=0
        )
        model.fit(rows[kept], is_whole[kept])
        doubted = is_whole & (model.predict_proba(rows)[:, 1] < bar)
        if doubted.sum() < 0.75 * is_whole.sum():
            kept = ~doubted
    weights = np.zeros(_FEATURES)
    weights[used] = model.coef_[0]
    return Endings(weights, float(model.intercept_[0]))


def _given(chances: Any, prior: float) -> Any:
    return expit(logit(chances) + logit(prior))


def _finished_share(chances: Any) -> float:
    """The model saw as many cut as whole. How common each is in the logs is estimated by EM."""
    share = 0.5
    for _ in range(30):
        share = float(np.clip(_given(chances, share).mean(), 0.3, 0.9))
    return share


class Completion(NamedTuple):
    probabilities: Any = None
    model: Endings | None = None
    f1: float | None = None
    """Against cut-off copies of conversations that the scoring model had not seen."""
    problem: str | None = None


def learn(material: Material, ids: Sequence[str], folds: Any, trained: Any) -> Completion:
    """`trained` marks the conversations to learn from."""
    places = {id: at for at, id in enumerate(ids)}
    owners = np.array([places[cut.owner] for cut in material.cuts], np.intp)
    material = material.only(np.ones(len(ids), bool), trained[owners])
    whole, cut, owners = material.whole, material.cut, owners[trained[owners]]
    hard = np.array([cut.hard for cut in material.cuts], bool)
    if len(set(owners)) < FEWEST or len(set(folds[owners])) < 2:
        return Completion(
            problem=f"Completion needs {FEWEST} different conversations of more than one message, "
            f"and there are {len(set(owners)) if len(set(folds[owners])) > 1 else 'fewer'}."
        )
    chances, cut_chances, models = np.zeros(len(folds)), np.zeros(len(owners)), []
    for fold in np.unique(folds):
        held, held_cuts = folds == fold, folds[owners] == fold
        models.append(model := _fit(material.only(trained & ~held, ~held_cuts)))
        chances[held] = model.probabilities(whole[held])
        cut_chances[held_cuts] = model.probabilities(cut[held_cuts])
    rivals = cut_chances[hard] if hard.sum() >= FEWEST else cut_chances
    scores = np.r_[chances[trained], rivals]
    truth = np.arange(len(scores)) < trained.sum()
    if (chances[trained] > np.quantile(rivals, 0.9) + 1e-6).mean() < _RECOGNISABLE:
        return Completion(
            problem="These conversations have no recognisable ending: they stop in the same way as "
            "copies that were cut off."
        )
    balance = np.where(truth, 1, truth.sum() / len(rivals))
    mean = Endings(
        np.mean([m.weights for m in models], 0), float(np.mean([m.bias for m in models]))
    )
    return Completion(
        _given(chances, _finished_share(chances)),
        mean,
        float(f1_score(truth, scores > 0.5, sample_weight=balance)),
    )
