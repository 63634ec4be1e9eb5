"""Asking a language model many questions. Answers are cached, so a run that fails can resume."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property

from agentguard._internal.flow import MAX_CONCURRENT, Flow, Gather, run
from agentguard.analysis.options import Options
from agentguard.errors import ModelError
from agentguard.messages import Json
from agentguard.models import Model, load_model
from agentguard.models.identity import version_of
from agentguard.models.questions import short_answer
from agentguard.store.cache import Cache
from agentguard.store.database import batches
from agentguard.traces.conversation import digest, plain
from agentguard.traces.dialects import one_line


def transcript(messages: Sequence[Json], each: int = 300) -> str:
    """Write messages for a prompt as lines of "role: text", with each text cut to `each`."""
    return "".join(f"{m['role']}: {plain(one_line(m))[:each]}\n" for m in messages)


class ModelClient:
    """Asks questions of the model that `options` name, which is loaded only if it is needed."""

    def __init__(self, options: Options, cache: Cache) -> None:
        self._options, self._cache = options, cache

    @cached_property
    def model(self) -> Model:
        """The model, loaded on first use."""
        return load_model(self._options.model, self._options.base_url)

    def count_uncached(self, questions: Sequence[str]) -> int:
        """Return how many calls to the model these questions would take."""
        keys = set(map(self._key, questions))
        return len(keys - self._cache.get(keys).keys())

    def ask(
        self, stage: str, questions: Sequence[str], max_tokens: int, owners: Sequence[str] = ()
    ) -> list[str]:
        """Return an answer to each question. `stage` labels the lines of progress.

        `owners` has the id of the conversation that each question quotes, so that the cached
        answer is deleted with that conversation.
        """
        keys = list(map(self._key, questions))
        answers = {key: json.loads(value) for key, value in self._cache.get(keys).items()}
        new = {key: at for at, key in enumerate(keys) if key not in answers}
        done = 0
        for part in batches(new, 2 * MAX_CONCURRENT if self.model.capabilities.remote else 1):
            self._options.progress(f"{stage}: {done:,} of {len(new):,} calls")
            results = run(_together([self._ask(questions[new[key]], max_tokens) for key in part]))
            good = {k: r for k, r in zip(part, results, strict=True) if isinstance(r, str)}
            self._cache.put(
                (k, owners[new[k]] if owners else None, json.dumps(r).encode())
                for k, r in good.items()
            )
            answers |= good
            done += len(good)
            for error in (result for result in results if isinstance(result, Exception)):
                raise ModelError(f"{error} The answers so far are kept: run it again.") from error
        return [answers[key] for key in keys]

    def ask_uncached(self, question: str, max_tokens: int) -> str:
        """Return the answer to one question, and keep nothing of it."""
        return run(self._ask(question, max_tokens))

    @cached_property
    def _version(self) -> str | None:
        return version_of(self.model)

    def _key(self, question: str) -> str:
        return digest([self._version, question])

    def _ask(self, question: str, max_tokens: int) -> Flow[str]:
        asked = [{"role": "user", "content": question}]
        return plain((yield from short_answer(self.model, asked, max_tokens)))


def _together(flows: list[Flow[str]]) -> Flow[list[str | Exception]]:
    results: list[str | Exception] = yield Gather(flows)
    return results
