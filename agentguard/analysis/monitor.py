"""Scoring a conversation as it happens, with what the last analysis learned."""

from __future__ import annotations

import os
from collections.abc import Iterable

from agentguard.analysis.completion.learned import EndingModel
from agentguard.analysis.goals.embeddings import Embedder
from agentguard.analysis.goals.features import RequestFeatures
from agentguard.analysis.goals.requests import request_of
from agentguard.analysis.repository import load_goals
from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.store import Store
from agentguard.traces.dialects import read_messages


class Monitor:
    """Scores live conversations with the goals and endings from a store's last analysis.

    `store` is a store or its location, and defaults to AGENTGUARD_STORE.
    """

    def __init__(self, store: Store | str | os.PathLike[str] | None = None) -> None:
        store = Store.of(store)
        summary, endings = store.document("analysis"), store.document("endings")
        if summary is None:
            raise InputError("This store has not been analysed: run agentguard analyze.")
        self._goals, self._embed = load_goals(store), Embedder(summary["embedder"])
        self._endings = EndingModel.from_json(endings) if endings else None

    def p_complete(self, messages: Iterable[Json]) -> float:
        """Return the probability that a conversation with these messages is finished.

        Unlike the analysis, this does not assume that most conversations are finished.
        """
        if self._endings is None:
            raise InputError(
                "No ending could be learned from this store: see the analysis's notes."
            )
        return self._endings.probability(read_messages(list(messages), "user"))

    def goal(self, messages: Iterable[Json]) -> tuple[int, str] | None:
        """Return the id and name of the conversation's goal, or None if it fits no goal well."""
        text, tools, _ = request_of(read_messages(list(messages), "user"))
        found = self._goals.assign(RequestFeatures.of([text], self._embed([text]), [tools]))
        names = {goal.id: goal.name for goal in self._goals.known}
        return None if found.poor[0] or not text else (int(found.ids[0]), names[found.ids[0]])
