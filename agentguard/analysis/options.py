"""The settings of an analysis."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, ValidationError

from agentguard.errors import InputError
from agentguard.traces.formats.labels import read_outcomes

Progress = Callable[[str], object]
"""A function that is called with a line of text, such as "Reading 300 of 900"."""


def _ignore(text: str) -> None:
    pass


class Options(BaseModel):
    """The keywords of `analyze`. A value that cannot be used raises `InputError`."""

    model_config = ConfigDict(extra="forbid")

    agent: str | None = None
    """Analyse only this agent's conversations, of a store that several agents share."""
    model: Any = None
    """A language model or its name. It judges the issues' causes, and serves the methods below."""
    base_url: str | None = None
    goals: Literal["local", "guided", "named"] | None = None
    """By default "named" if there is a model that nothing else uses, and otherwise "local"."""
    completion: Literal["learned", "lora", "prompted", "judge"] = "learned"
    trees: NonNegativeInt = 0
    """Measure the model's response tree for this many conversations of each goal."""
    context: str | None = None
    """A description of the application, which helps the model to summarise requests."""
    embedder: str | None = None
    """The embedding model's Hugging Face name or folder. By default it suits the language."""
    refit: bool = False
    """Find all goals afresh. Otherwise a store's goals stay, and only new ones are added."""
    stability: NonNegativeInt = 0
    """Find the goals again in this many random samples, and report how well they agree."""
    compare: str | None = None
    """A date to compare before and after, or two agent versions as "OLD,NEW"."""
    outcomes: dict[Any, Any] = {}
    """Whether each conversation succeeded, by its id. The path of a file of them is read."""
    idle_minutes: NonNegativeFloat = 30
    """A conversation that was active more recently than this counts as ongoing."""
    seed: int = 0
    ray: str | None = None
    """The address of a Ray cluster to spread the work over."""
    progress: Progress = _ignore
    announce: Progress = _ignore
    """Called before any model call, with a sentence that says how many calls will be made."""

    def __init__(self, outcomes: Any = None, **given: Any) -> None:
        if isinstance(outcomes, str | os.PathLike):
            outcomes = read_outcomes(os.fspath(outcomes))
        try:
            super().__init__(outcomes=outcomes or {}, **given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"The option {fault['loc'][0]} is wrong: {fault['msg']}.") from None
        has_other_use = self.completion != "learned" or self.trees
        self.goals = self.goals or ("named" if self.model and not has_other_use else "local")
        if self.model is None and (has_other_use or self.goals != "local"):
            raise InputError("That method needs a language model: give --model.")

    @property
    def judges_causes(self) -> bool:
        """Whether the model is asked for the issues' causes. One that is being measured is not."""
        is_measured = self.completion in ("lora", "prompted") or self.trees
        return self.model is not None and not is_measured
