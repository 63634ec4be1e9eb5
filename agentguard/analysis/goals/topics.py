"""Topics, the upper level of goals: similar goals under one short name, such as "Transfer"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, permutations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from agentguard.analysis.goals.clusters import centred
from agentguard.analysis.goals.names import Group, first_free, stems, word_shares
from agentguard.analysis.goals.phrases import VERBS
from agentguard.analysis.goals.words import EMPTY_WORDS, segments, word_set, words

_FEWEST_GOALS = 13
_VAGUE = word_set("ask report get make check why what how where when not long new next last")


def topics_of(groups: Sequence[Group], names: Sequence[str]) -> list[str | None]:
    """Return the topic of each goal. A dozen goals or fewer are easy to read, and get none."""
    if len(groups) < _FEWEST_GOALS:
        return [None] * len(groups)
    tree = linkage(centred(np.array([group.centre for group in groups])), "ward")
    labels = fcluster(tree, round(1.4 * len(groups) ** 0.5), "maxclust")
    shares = [word_shares(group.requests) for group in groups]
    topics, taken = {}, set[str]()
    for label in np.unique(labels):
        inside = np.flatnonzero(labels == label).tolist()
        # Only words from the goals' names are used, as those are known to name no person.
        said = Counter(word for at in inside for word in words(names[at]))
        scores = {}
        for word in said.keys() - EMPTY_WORDS - _VAGUE:
            use = np.array([sum(own.get(stem, 0) for stem in stems(word)) for own in shares])
            scores[word] = use[inside].sum() ** 1.5 / (use.sum() + 1e-9) ** 0.5
        ranked = sorted(scores, key=lambda word: (-round(scores[word], 6), -said[word], word))
        chosen: list[str] = []
        for word in ranked:
            if scores[word] > scores[ranked[0]] / 3 and not stems(word) & stems(" ".join(chosen)):
                chosen.append(word)
        # Words that stand side by side in a goal's name stay so: "Top up", and not "Up, top".
        chosen, pairs = chosen[:3], {p for at in inside for p in pairwise(words(names[at]))}
        for one, other in permutations(chosen, 2):
            if (one, other) in pairs and one not in VERBS and {one, other} <= set(chosen):
                chosen[chosen.index(one)] = f"{one} {other}"
                chosen.remove(other)
        name = ", ".join(chosen) if len(inside) > 1 and chosen else names[inside[0]]
        written = {part.lower(): part for at in inside for part in segments(names[at])[1:]}
        name = "".join(written.get(part, part) for part in segments(name))
        topics[label] = first_free([name[0].upper() + name[1:]], taken)
    return [topics[label] for label in labels]
