"""BM25 as Lucene computes it, over postings that stay on disk."""

from __future__ import annotations

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import regex
import Stemmer
from scipy import sparse

_K1, _B = 0.9, 0.4
_LUCENE_STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then "
    "there these they this to was will with"
)
_STOP_WORDS = frozenset(_LUCENE_STOP_WORDS.split())
# Unicode's word boundaries: "don't", "a.m" and "1,000.5" are one word each.
_WORD = regex.compile(
    r"\p{Han}|\w+(?:(?:(?<=\pL)['\u2019.:](?=\pL)|(?<=\d)[.,;'](?=\d))\w+)*|\p{Extended_Pictographic}"
)
_STEMMER = Stemmer.Stemmer("porter")
_EXACT_LENGTHS = 24
_BLOCK = 1 << 22


@lru_cache(maxsize=1 << 18)
def _terms_of(chunk: str) -> tuple[str, ...]:
    words = (word.removesuffix("'s").removesuffix("\u2019s") for word in _WORD.findall(chunk))
    return tuple(_STEMMER.stemWord(w) if len(w) > 2 else w for w in words if w not in _STOP_WORDS)


def terms(text: str) -> list[str]:
    """Split text into stemmed search terms, as Lucene's English analyser does."""
    return [term for chunk in text.lower().split() for term in _terms_of(chunk)]


def _as_stored(length: int) -> int:
    """Round a document's length as Lucene does, to four bits, since that changes rankings."""
    extra = max(length - _EXACT_LENGTHS, 0)
    dropped = max(extra.bit_length() - 4, 0)
    return length - extra + (extra >> dropped << dropped)


def build(documents: Iterable[str], folder: Path) -> None:
    """Write a search index of the documents into a folder."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    ids, counts, ends, lengths = array("i"), array("f"), array("i", [0]), []
    for document in documents:
        found = Counter(terms(document))
        ids.extend(map(vocabulary.__getitem__, found))
        counts.extend(found.values())
        ends.append(len(ids))
        lengths.append(found.total())
    shape = len(lengths), len(vocabulary)
    by_term = sparse.csr_array(
        (np.asarray(counts), np.asarray(ids), np.asarray(ends)), shape
    ).tocsc()
    del ids, counts
    norms = _K1 * (1 - _B + _B * np.array(list(map(_as_stored, lengths))) / np.mean(lengths))
    for start in range(0, by_term.nnz, _BLOCK):
        block = slice(start, start + _BLOCK)
        by_term.data[block] /= by_term.data[block] + norms[by_term.indices[block]]
    for name in ("data", "indices", "indptr"):
        np.save(folder / name, getattr(by_term, name))
    (folder / "terms.json").write_text(json.dumps({"documents": shape[0], "terms": vocabulary}))


class Index:
    """A search index that `build` wrote, mapped from disk."""

    def __init__(self, folder: Path) -> None:
        self._weights, self._documents, self._starts = (
            np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("data", "indices", "indptr")
        )
        stored = json.loads((folder / "terms.json").read_bytes())
        self._size, self._vocabulary = stored["documents"], stored["terms"]

    def search(self, query: str, limit: int = 50) -> list[int]:
        """Return the numbers of the documents that match best, counted from 0, best first."""
        scores = np.zeros(self._size, np.float32)
        for term, repeats in Counter(terms(query)).items():
            if (id := self._vocabulary.get(term)) is not None:
                start, end = self._starts[id : id + 2]
                rarity = np.log(1 + (self._size - (end - start) + 0.5) / (end - start + 0.5))
                np.add.at(
                    scores,
                    self._documents[start:end],
                    self._weights[start:end] * np.float32(repeats * rarity),
                )
        matches = np.flatnonzero(scores)
        if len(matches) > limit:
            found = scores[matches]
            matches = matches[found >= np.partition(found, -limit)[-limit]]
        ranked: list[int] = matches[np.argsort(-scores[matches], kind="stable")[:limit]].tolist()
        return ranked
