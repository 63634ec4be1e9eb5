"""Recognising requests that come from templates, such as an application's suggested prompts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import normalize

from agentguard.analysis.goals.embeddings import Vectors
from agentguard.analysis.goals.words import words as words_of

_ARTICLES = {"a", "an", "the"}
_BEFORE_NOUNS = {*_ARTICLES, "my", "our"}
_COMMONEST = 1000
_SAME_COMPANY = 0.65
_FEWEST_VALUES = 4
_ONE_SENTENCE = 0.85
_SAMPLE = 200
_VERBS = 0.2
_FRESH = 0.3


class TemplateWords:
    """Finds the words that replace each other in a set of requests.

    Such words never occur together, but occur among the same other words. Either they fill a slot
    and do not change the goal ("Paris", "Tokyo"), or they are the goal ("create", "delete"). In
    every method, `groups` is a matrix from `features.members`.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts, said = texts, list(map(words_of, texts))
        counts = Counter(word for words in said for word in dict.fromkeys(words))
        common = [w for w, n in counts.most_common(_COMMONEST) if n > 2 and w not in _ARTICLES]
        common = common or [""]  # A vocabulary cannot be empty.
        counter = CountVectorizer(analyzer=set, vocabulary=common, dtype=np.float32)
        self._has = has = counter.transform(said).tocsc()
        together = (has.T @ has).toarray()
        company = normalize((together - np.diag(together.diagonal())) / (1 + has.sum(0).A1) ** 0.5)
        swaps = (company @ company.T > _SAME_COMPANY) & (together == 0)
        self._slots = {}
        for at in np.flatnonzero(swaps.sum(1) >= _FEWEST_VALUES - 1):
            values = [at, *np.flatnonzero(swaps[at])]
            filled = np.unique(has[:, values].indices)
            sample = [said[row] for row in filled[:: 1 + len(filled) // _SAMPLE]]
            if _is_slot({common[value] for value in values}, sample):
                self._slots[at] = filled
        swaps[list(self._slots)] = swaps[:, list(self._slots)] = False
        self._contrasts = swaps & _share_a_place(common, said)

    def without_slots(self, vectors: Vectors) -> Vectors:
        """Take the effect of slot values out of the vectors, as a city can outweigh a goal."""
        vectors = vectors.copy()
        for at, filled in self._slots.items():
            own = self._has[:, [at]].indices
            vectors[own] -= vectors[own].mean(0) - vectors[filled].mean(0)
        return np.asarray(normalize(vectors))

    def templated(self, groups: Any) -> Any:
        """Return, for each group, whether its texts seem to come from a template.

        They do if few runs of three words occur only once, in the group or in the whole set.
        """
        runs = HashingVectorizer(
            ngram_range=(3, 3), token_pattern=r"\w+", binary=True, norm=None, alternate_sign=False
        )
        counts = groups @ runs.transform(self._texts)
        repeating = _FRESH * counts.sum(1) - (counts == 1).sum(1)
        # If the whole set is repetitive, count every group as templated, since a small group has
        # too few texts to show repetition.
        return (repeating > 0) | (repeating.sum() > 0)

    def contrasting(self, groups: Any) -> Any:
        """Return, for each pair of groups, whether they use opposite words: create, delete."""
        usual = (groups @ self._has).toarray() > groups.sum(1)[:, None] / 2
        return usual @ self._contrasts @ usual.T


def _share_a_place(common: list[str], said: list[list[str]]) -> Any:
    """Mark the pairs of words that are ever found between the same two neighbours."""
    places: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for words in said:
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            places[word][f"{before} {after}"] = 1
    rows = DictVectorizer().fit_transform([places[word] for word in common])
    return (rows @ rows.T).toarray() > 0


def _is_slot(values: set[str], requests: list[list[str]]) -> bool:
    """Whether words that replace each other fill a slot.

    Verbs are not slot values. Nor are words that nearly always appear in the same sentence, as
    "password" and "address" do in "Change my ...". Such words name the goal.
    """
    beside: Counter[str] = Counter()
    verbs = 0
    for words in requests:
        at = next(at for at, word in enumerate(words) if word in values)
        verbs += at == 0 or not _BEFORE_NOUNS.isdisjoint(words[at + 1 : at + 2])
        # Later words are left out, as they may be answers that every user gives.
        beside.update(set(words[: at + 3]) - values - _ARTICLES)
    usual = max(beside.values(), default=0)
    return verbs < _VERBS * len(requests) and usual < _ONE_SENTENCE * len(requests)
