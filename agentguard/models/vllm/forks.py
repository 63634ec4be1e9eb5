"""Finding the branches of a response tree that no path has followed yet."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from agentguard.models.protocol import Request, Sample, Token
from agentguard.models.vllm.engine import TOP_LOGPROBS


class Forks:
    """Tracks which branches of a response tree have been followed.

    `root` is the number of tokens before the tree begins. `cut` becomes True if a limit left a
    likely branch out.
    """

    def __init__(self, request: Request, root: int) -> None:
        assert request.alpha
        self._request, self._root, self._floor = request, root, math.log(request.alpha)
        self._seen: set[tuple[Hashable, ...]] = set()
        self.cut = False

    def beside(self, paths: Sequence[Sample], limit: int) -> list[list[Token]]:
        """Return the beginnings of the likely branches off these new paths, likeliest first."""
        for path in paths:
            self._seen.update(ids for ids, _ in self._places(path))
        stems = []
        for path in paths:
            for ids, logprob in self._places(path):
                at = self._root + len(ids)
                if at == len(path.tokens):
                    if not path.finished and at < limit:
                        stems.append((logprob, list(path.tokens)))
                    continue
                likely = [t for t in path.tokens[at].top if logprob + t.logprob >= self._floor]
                self.cut |= len(likely) >= TOP_LOGPROBS
                for other in likely:
                    if (*ids, other.id) not in self._seen:
                        self._seen.add((*ids, other.id))
                        stem = [*path.tokens[:at], other._replace(top=path.tokens[at].top)]
                        stems.append((logprob + other.logprob, stem))
        if stems and len(self._seen) > self._request.max_nodes:
            self.cut = True
            return []
        return [stem for _, stem in sorted(stems, key=lambda entry: -entry[0])]

    def _places(self, path: Sample) -> Iterator[tuple[tuple[Hashable, ...], float]]:
        """Yield each prefix of the path that is as likely as alpha and has no complete action."""
        ids: tuple[Hashable, ...] = ()
        logprob, until = 0.0, self._request.until
        text = Sample.of(path.tokens[: self._root]).text
        yield ids, logprob
        for token in path.tokens[self._root :]:
            ids, logprob, text = (*ids, token.id), logprob + token.logprob, text + token.text
            if logprob < self._floor:
                return
            if until and until(text):
                self._seen.add(ids)
                return
            yield ids, logprob
