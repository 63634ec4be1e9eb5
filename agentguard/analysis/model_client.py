"""Questions to a language model: concurrent, cached, and so resumable."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from agentguard._internal.flow import MAX_CONCURRENT, Flow, Gather, run
from agentguard.analysis.goals.embeddings import Progress
from agentguard.errors import ModelError
from agentguard.messages import Json
from agentguard.models import Model
from agentguard.models.identity import version_of
from agentguard.models.questions import short_answer
from agentguard.store.cache import Cache
from agentguard.store.database import batches
from agentguard.traces.conversation import digest, plain
from agentguard.traces.dialects import one_line


def transcript(messages: Sequence[Json], each: int = 300) -> str:
    return "".join(f"{m['role']}: {plain(one_line(m))[:each]}\n" for m in messages)


@dataclass
class Asker:
    model: Model
    cache: Cache
    progress: Progress

    def __post_init__(self) -> None:
        self._version = version_of(self.model)

    def unanswered(self, questions: Sequence[str]) -> int:
        keys = set(map(self._key, questions))
        return len(keys - self.cache.get(keys).keys())

    def __call__(
        self, what: str, questions: Sequence[str], tokens: int, owners: Sequence[str] = ()
    ) -> list[str]:
        keys = list(map(self._key, questions))
        answers = {key: json.loads(value) for key, value in self.cache.get(keys).items()}
        new = {key: at for at, key in enumerate(keys) if key not in answers}
        done = 0
        for part in batches(new, 2 * MAX_CONCURRENT if self.model.capabilities.remote else 1):
            self.progress(f"{what}: {done:,} of {len(new):,} calls")
            results = run(_together([self._ask(questions[new[key]], tokens) for key in part]))
            good = {k: r for k, r in zip(part, results, strict=True) if isinstance(r, str)}
            self.cache.put(
                (k, owners[new[k]] if owners else None, json.dumps(r).encode())
                for k, r in good.items()
            )
            answers |= good
            done += len(good)
            for error in (result for result in results if isinstance(result, Exception)):
                raise ModelError(f"{error} The answers so far are kept: run it again.") from error
        return [answers[key] for key in keys]

    def _key(self, question: str) -> str:
        return digest([self._version, question])

    def _ask(self, question: str, tokens: int) -> Flow[str]:
        asked = [{"role": "user", "content": question}]
        return plain((yield from short_answer(self.model, asked, tokens)))


def _together(flows: list[Flow[str]]) -> Flow[list[str | Exception]]:
    results: list[str | Exception] = yield Gather(flows)
    return results
