"""Labelling sentences, as an environment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from agentguard import Action, InputError
from agentguard_envs.base import Observation, Result, TextEnv, chat, read_json, split_of

_FIRST_LINE = re.compile(r"(?P<action>\w(?:.*\w)?)(?P<end>.*\n)?")


class Sentence(BaseModel):
    """One line of a file of sentences. Its variants have the same label."""

    text: str = Field(min_length=1)
    label: str = Field(min_length=1)
    variants: list[str] = []


def read_sentences(path: Path | str) -> list[Sentence]:
    """Read a JSON Lines file in which each line has a "text" and a "label"."""
    shape = Annotated[list[Sentence], Field(min_length=1)]
    return [Sentence(**line) for line in read_json(Path(path), shape, lines=True)]


class SentenceEnv(TextEnv):
    """Sentences that are each to be given their label, such as "positive" or "negative".

    `data` is a file as `agentguard dyval --vary` writes it. The report has the groups "original"
    and "variant". A model that does worse on the variants may have memorised the originals.
    """

    name = "sentences"
    source = "a file of sentences"
    guard_settings = {"extract": _FIRST_LINE, "max_tokens": 16}

    def __init__(self, data: Path | str | None = None) -> None:
        if data is None:
            raise InputError("sentences needs a file of labelled sentences: give it as the data.")
        self._sentences = read_sentences(data)
        self._labels = ", ".join(sorted({sentence.label for sentence in self._sentences}))
        self._ids = self.tasks()

    def task_ids(self) -> Sequence[str]:
        return self._ids

    def tasks(self, split: str = "all") -> list[str]:
        """Return a split's task ids. Each original is followed by its variants."""
        lines = split_of(list(map(str, range(len(self._sentences)))), split)
        return [
            f"{line}:{version}"
            for line in lines
            for version in range(1 + len(self._sentences[int(line)].variants))
        ]

    def begin(self, task: str) -> Observation:
        line, self._version = map(int, task.split(":"))
        self._sentence = self._sentences[line]
        text = [self._sentence.text, *self._sentence.variants][self._version]
        return chat(f"Label the sentence. Answer with only one of: {self._labels}.", text)

    def act(self, action: Action) -> Result:
        return Result(reward=float(_letters(action.text) == _letters(self._sentence.label)))

    def notes(self) -> dict[str, Any]:
        return {"group": "variant" if self._version else "original"}


def _letters(text: str) -> str:
    return re.sub(r"^\W+|\W+$", "", text).casefold()
