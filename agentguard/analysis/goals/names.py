"""Naming goals with no language model, by choosing among phrases from their requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from agentguard.analysis.goals.embeddings import Vectors
from agentguard.analysis.goals.phrases import VERBS, actions, is_a_thing, runs, tool_action
from agentguard.analysis.goals.words import (
    EMPTY_WORDS,
    clauses,
    is_word,
    reads_as_english,
    segments,
    words,
)

EXAMPLES = 40
_SHORTLIST = 10
_TELLING = 5
_LONGEST = 60
_DETAIL = 0.06
_CLEAR_LEAD = 0.06
_LEAST_SHARE = 0.15
_NOT_AN_ACTION = 0.3
_WORD_COST = 0.02
_ADDED = frozenset(("ask", "report", "get", "forgotten"))
"""Words that `actions` puts into a phrase, which the requests therefore need not have."""


class Group(NamedTuple):
    """A goal's most typical requests, the mean of their vectors, and its usual tools."""

    requests: Sequence[str]
    centre: Vectors
    tools: Mapping[str, float]


def stems(text: str) -> set[str]:
    """Return the telling words of a text, cut short so that "declined" matches "decline"."""
    return {word.removesuffix("s")[:5] for word in words(text) if word not in EMPTY_WORDS}


def word_shares(requests: Sequence[str]) -> dict[str, float]:
    """Return the share of the requests that has each stem.

    Rare stems are left out. They may be a person's name or one customer's detail.
    """
    counts = Counter(stem for request in requests for stem in stems(request))
    least = max(min(2, len(requests)), _LEAST_SHARE * len(requests))
    return {stem: count / len(requests) for stem, count in counts.items() if count >= least}


def names_for(
    groups: Sequence[Group],
    wanted: Sequence[int],
    people: Mapping[str, int],
    embed: Callable[[list[str]], Vectors],
) -> list[list[str]]:
    """Return possible names, the best first, for the groups at the places in `wanted`.

    A good name is a short action, in words that the group uses and others do not, whose meaning is
    closer to this group than to any other. `people` counts how often tools were given each word
    as a person's name.
    """
    shares = [word_shares(group.requests) for group in groups]
    everywhere: Counter[str] = Counter()
    for own in shares:
        everywhere.update(own)
    tool_use: Counter[str] = Counter()
    for group in groups:
        tool_use.update(group.tools)
    centres, names = np.array([group.centre for group in groups]), []
    for at in wanted:
        weights = {s: share * (share / everywhere[s]) ** 0.3 for s, share in shares[at].items()}
        banned = _names_and_ids(groups[at].requests, people)
        own_tools = {t: share**2 / tool_use[t] for t, share in groups[at].tools.items()}
        scores = _shortlist(groups[at].requests, weights, own_tools, banned)
        leads = {}
        if scores:
            likeness = embed(list(scores)) @ centres.T
            rival = np.delete(likeness, at, 1).max(1, initial=0)
            for phrase, own, other in zip(scores, likeness[:, at], rival, strict=True):
                scores[phrase] += round(float(own - 0.8 * other), 3)
                leads[phrase] = own - other
        ranked = list(_best(scores, len(scores)))
        # A detail in brackets is for a goal whose plain name would fit another goal as well.
        plain = [phrase for phrase in ranked if "(" not in phrase]
        if plain and leads[plain[0]] > _CLEAR_LEAD:
            ranked = [plain[0], *ranked]
        names.append(_as_written(ranked, groups[at].requests) or ["Other requests"])
    return names


def _as_written(phrases: Sequence[str], requests: Sequence[str]) -> list[str]:
    """Give each phrase a capital, and spell its words as most users did: "Change a PIN"."""
    counts = Counter(part for text in requests for c in clauses(text) for part in segments(c)[2:])
    usual = {part.lower(): part for part, _ in reversed(counts.most_common())}
    spelled = ("".join(usual.get(part, part) for part in segments(phrase)) for phrase in phrases)
    return [phrase[0].upper() + phrase[1:] for phrase in spelled]


def _names_and_ids(requests: Sequence[str], people: Mapping[str, int]) -> set[str]:
    """Return the words of these requests that may be a person's name or an id, in lower case.

    A word with a capital, such as "Visa", is safe only if nearly half of the requests have it.
    """
    used = Counter(word for request in requests for word in set(words(request)))
    capitals, small = Counter[str](), Counter[str]()
    for clause in (clause for request in requests for clause in clauses(request)):
        if reads_as_english(words(clause)):
            said = list(filter(is_word, segments(clause)))
            capitals.update(word.lower() for word in said[1:] if word[0].isupper())
            small.update(filter(str.islower, said))
    return {
        word
        for word, count in used.items()
        if (capitals[word] > 2 * small[word] and count < 0.4 * len(requests))
        or (people.get(word.removesuffix("'s"), 0) > count / 4 and word not in VERBS)
        or (len(word) > 4 and any(map(str.isdigit, word)))
    } - EMPTY_WORDS


def _shortlist(
    requests: Sequence[str],
    weights: Mapping[str, float],
    tools: Mapping[str, float],
    banned: set[str],
) -> dict[str, float]:
    """Score phrases by their words alone, and return the few that are worth embedding."""
    total = sum(sorted(weights.values())[-_TELLING:]) or 1

    def score(phrase: str) -> float:
        covered = sum(sorted(weights.get(stem, 0) for stem in stems(phrase))[-_TELLING:])
        return 0.4 * covered / total - _WORD_COST * max(0, len(words(phrase)) - 3)

    def is_shared(phrase: str) -> bool:
        said = words(phrase)
        telling = stems(" ".join(word for word in said if word not in _ADDED | VERBS))
        is_own = telling <= weights.keys() and not stems(phrase).isdisjoint(weights)
        return is_own and banned.isdisjoint(said)

    said = Counter(phrase for request in requests for phrase in actions(request))
    scores = {
        phrase: score(phrase) + 0.15 * (count / len(requests)) ** 0.5
        for phrase, count in said.items()
        if is_shared(phrase)
    }
    for tool, share in tools.items():
        if "(" not in tool and share > 0.3 and (phrase := tool_action(tool)):
            scores[phrase] = max(scores.get(phrase, 0), score(phrase)) + 0.3 * share
    counts = Counter(run for request in requests for run in runs(request))
    repeated = [run for run, n in counts.items() if n >= min(2, len(requests)) and is_shared(run)]
    # Goals that share an action differ in a detail: "Send an email (overdue tasks)".
    details = [run for run in repeated if counts[run] > len(requests) / 3 and is_a_thing(run)]
    detailed = {
        f"{action} ({run})": scores[action] - score(action) + score(f"{action} {run}") - _DETAIL
        for action in _best(scores, 3)
        for run in details
        if stems(run).isdisjoint(stems(action)) and len(action) + len(run) < _LONGEST
    }
    best = _best(scores, _SHORTLIST) | _best(detailed, 3)
    others = {run: score(run) - _NOT_AN_ACTION for run in repeated}
    return _best(others, max(1, _SHORTLIST - len(best))) | best


def _best(scores: Mapping[str, float], count: int) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:count])


def first_free(choices: Sequence[str], taken: set[str]) -> str:
    """Return the first of the names that is not in `taken`, and add it there in lower case.

    If all are taken, the first gets a number: "Refund (2)".
    """
    numbered = (f"{choices[0]} ({n})" for n in range(2, len(taken) + 3))
    name = next(name for name in (*choices, *numbered) if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
