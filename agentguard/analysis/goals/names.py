"""Naming a goal by the phrases that its requests have and other goals' requests lack."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

# These are stop words to scikit-learn, but they say what a user wants.
_MEANINGFUL = "bill call find fire interest move not top up"
_CHATTER = (
    "hi hello hey thanks thank yes ok okay need want like help just can't don't i'm i'd i've it's "
    "hasn't didn't doesn't isn't haven't won't did does know tell trying secret great good bye"
)
_FILLER = (ENGLISH_STOP_WORDS - set(_MEANINGFUL.split())) | set(_CHATTER.split())
_LONGEST = 48
_EXAMPLES = 60


def _phrases(text: str) -> set[str]:
    found = set()
    for clause in re.split(r"[.,;:!?()\[\]\d]", text.lower().replace("\u2019", "'")):
        words = re.findall(r"[^\W_]+(?:['-][^\W_]+)*", clause)
        ends = [at for at, word in enumerate(words) if word not in _FILLER and len(word) > 1]
        # A phrase must not stop just before another meaningful word, as in "lost credit".
        lasts = [at for at, following in pairwise([*ends, -1]) if following != at + 1]
        found |= {words[at] for at in ends}
        found |= {" ".join(words[a : b + 1]) for a in ends for b in lasts if a < b < a + 5}
    return found


def names_for(groups: Sequence[Sequence[str]]) -> list[str]:
    """Return a name for each group of requests. A group lists its most typical requests first."""
    shares = []
    for texts in groups:
        counts = Counter(phrase for text in texts[:_EXAMPLES] for phrase in _phrases(text))
        least = min(2, len(texts))
        shares.append({p: n / len(texts[:_EXAMPLES]) for p, n in counts.items() if n >= least})
    everywhere: Counter[str] = Counter()
    for own in shares:
        everywhere.update(own)
    names: list[str] = []
    for texts, own in zip(groups, shares, strict=True):
        scores = {
            phrase: (share - (everywhere[phrase] - share) / max(1, len(groups) - 1))
            * math.sqrt(share / everywhere[phrase])
            * (2 + min(2, phrase.count(" ")))
            for phrase, share in own.items()
        }
        name = _joined(sorted(scores, key=lambda p: (-scores[p], p))) or texts[0][:_LONGEST]
        names.append(name[:1].upper() + name[1:] or "No request")
    return names


def numbered_if_repeated(names: Sequence[str]) -> list[str]:
    """Make names distinct: a second "Refund" becomes "Refund (2)"."""
    earlier = [names[:at].count(name) for at, name in enumerate(names)]
    return [f"{name} ({n + 1})" if n else name for name, n in zip(names, earlier, strict=True)]


def _joined(phrases: list[str]) -> str:
    chosen: list[str] = []
    for phrase in phrases[:20]:
        stems = {word[:5] for word in phrase.split() if word not in _FILLER}
        is_new = not any(word[:5] in stems for other in chosen for word in other.split())
        if is_new and len(", ".join([*chosen, phrase])) <= _LONGEST:
            chosen.append(phrase)
        if len(chosen) > 1 or (chosen and chosen[0].count(" ") > 1):
            break
    return ", ".join(chosen)
