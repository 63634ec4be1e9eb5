"""Telling whether two differently worded replies say the same."""

from __future__ import annotations

import threading
from collections.abc import Callable

from agentguard.errors import InputError, ModelError, needs_extra

SameMeaning = Callable[[str, str], bool]


class Entailment:
    """Compares two texts with a natural language inference (NLI) model, given by its name.

    The texts say the same if one follows from the other and neither contradicts the other.
    """

    def __init__(self, name: str) -> None:
        with needs_extra("local", "Grouping replies by meaning"):
            from transformers import pipeline
        try:
            self._classify = pipeline("text-classification", name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ModelError(
                f"Cannot load {name!r} ({str(error).splitlines()[0]}): check its name."
            ) from error
        if "entailment" not in map(str.lower, self._classify.model.config.label2id or ()):
            raise InputError(f"{name} has no label for entailment: use a model trained for NLI.")
        self.__name__, self._lock = name, threading.Lock()

    def __call__(self, one: str, other: str) -> bool:
        """Return whether the two texts say the same."""
        pairs = [{"text": one, "text_pair": other}, {"text": other, "text_pair": one}]
        with self._lock:
            tokenizer = self._classify.tokenizer
            # Texts that are too long count as different, since they may differ past the limit.
            if not tokenizer or len(tokenizer(one, other).input_ids) > tokenizer.model_max_length:
                return False
            labels = {answer["label"].lower() for answer in self._classify(pairs, batch_size=2)}
        return "entailment" in labels and "contradiction" not in labels
