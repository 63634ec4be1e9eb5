"""What an analysis is asked to do."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from agentguard.analysis.goals.embeddings import Progress
from agentguard.errors import InputError
from agentguard.traces.formats.labels import read_outcomes

_GOAL_METHODS = ("local", "guided", "named")
_COMPLETION_METHODS = ("learned", "lora", "prompted", "judge")


@dataclass
class Options:
    _: KW_ONLY
    model: Any = None
    base_url: str | None = None
    goals: Literal["local", "guided", "named"] | None = None
    """"guided" if there is a model and nothing else is asked of it, and otherwise "local"."""
    completion: Literal["learned", "lora", "prompted", "judge"] = "learned"
    trees: int = 0
    """For how many conversations of each goal the model's response tree is measured."""
    context: str | None = None
    embedder: str | None = None
    refit: bool = False
    stability: int = 0
    """With how many other seeds the goals are found again."""
    compare: str | None = None
    outcomes: Mapping[str, bool] | str | os.PathLike[str] | None = None
    """Each conversation's success by its id, or a file of them."""
    idle_minutes: float = 30
    seed: int = 0
    ray: str | None = None
    progress: Progress = field(default=lambda text: None)
    announce: Progress = field(default=lambda text: None)
    """Is told the number of model calls before any is made."""

    def __post_init__(self) -> None:
        has_other_use = self.completion != "learned" or self.trees
        self.goals = self.goals or ("guided" if self.model and not has_other_use else "local")
        for value, allowed in ((self.goals, _GOAL_METHODS), (self.completion, _COMPLETION_METHODS)):
            if value not in allowed:
                raise InputError(f"Unknown method {value!r}: use {', '.join(allowed)}.")
        if self.model is None and (has_other_use or self.goals != "local"):
            raise InputError("That method needs a language model: give --model.")
        if self.model is not None and not has_other_use and self.goals == "local":
            raise InputError("These methods use no language model: leave --model out.")
        self.given_outcomes = (
            read_outcomes(os.fspath(self.outcomes))
            if isinstance(self.outcomes, str | os.PathLike)
            else dict(self.outcomes or {})
        )
