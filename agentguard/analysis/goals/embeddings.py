"""Embedding texts as unit vectors, with a cache."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize
from tokenizers import Tokenizer

from agentguard._internal.parallel import cores, spread
from agentguard.analysis.options import Progress
from agentguard.errors import ModelError, needs_extra
from agentguard.store.cache import Cache
from agentguard.store.database import batches
from agentguard.traces.conversation import digest

Vectors = NDArray[np.float32]

ENGLISH = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_TOKENS = 128
_CHUNK = 128
_ONNX = "onnx/model_quantized.onnx"


def embedder_for(texts: Sequence[str]) -> str:
    """Return the English embedder's name, or the multilingual one's if over 20% is not English."""
    sentences = [re.findall(r"[^\W\d]+", text.lower()) for text in texts]
    long = [words for words in sentences if len(words) > 3 or not "".join(words).isascii()]
    return (
        MULTILINGUAL if sum(not _is_english(words) for words in long) > len(long) / 5 else ENGLISH
    )


def _is_english(words: list[str]) -> bool:
    if sum(word in ENGLISH_STOP_WORDS for word in words) >= 0.17 * len(words):
        return True
    # A terse command has no stop words, so look for its words in an English vocabulary. Skip short
    # words, which occur in many languages.
    telling = [word for word in words if len(word) > 3]
    return sum(word in _english_vocabulary() for word in telling) > 0.6 * len(telling)


@cache
def _english_vocabulary() -> set[str]:
    with _loading(ENGLISH):
        return set(Tokenizer.from_file(_file(ENGLISH, "tokenizer.json")).get_vocab())


def _file(name: str, path: str) -> str:
    if Path(name).is_dir():
        return str(Path(name, path))
    known = try_to_load_from_cache(name, path)
    return known if isinstance(known, str) else hf_hub_download(name, path)


@cache
def encoder(name: str) -> Callable[[list[str]], Vectors]:
    """Load an embedding model, once for each process, as a function from texts to vectors."""
    with _loading(name):
        is_onnx = name.startswith(("Xenova/", "onnx-community/")) or Path(name, _ONNX).exists()
        return _onnx_encoder(name) if is_onnx else _torch_encoder(name)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot load the embedder {name!r} ({str(error).strip().splitlines()[0]}): "
            "check your access to huggingface.co, or pass a local folder as the embedder."
        ) from error


def _onnx_encoder(name: str) -> Callable[[list[str]], Vectors]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(_file(name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_file(name, _ONNX), options)
    names = [given.name for given in session.get_inputs()]

    def one(text: str) -> Any:
        # Texts are not batched, as 8-bit scaling would make each vector depend on the others.
        ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return session.run(None, {name: inputs[name] for name in names})[0][0].mean(0)

    return lambda texts: np.array(list(map(one, texts)))


def _torch_encoder(name: str) -> Callable[[list[str]], Vectors]:
    with needs_extra("local", f"The embedder {name}"):
        import torch
        from transformers import AutoModel, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    def encode(texts: list[str]) -> Vectors:
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            states = network(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        return np.asarray(states.sum(1).float().numpy())

    return encode


@dataclass
class Embedder:
    """Call it to embed texts with the model `name`, here or on the Ray cluster at `ray`."""

    name: str
    cache: Cache | None = None
    ray: str | None = None
    progress: Progress = field(default=lambda text: None)

    def __call__(self, texts: Sequence[str], owners: Mapping[str, str] | None = None) -> Vectors:
        """Return a unit vector for each text.

        `owners` maps a text to its conversation's id, so that deleting the conversation also
        deletes the cached vector.
        """
        keys = {text: digest([self.name, MOST_TOKENS, text]) for text in texts}
        known = self.cache.get(keys.values()) if self.cache else {}
        new = sorted((text for text in keys if keys[text] not in known), key=lambda t: (len(t), t))
        chunks, done = list(batches(new, _CHUNK)), 0
        threads = cores() if self.name == ENGLISH else 1  # Torch has threads of its own.
        results = spread(partial(encoder, self.name), chunks, self.ray, threads) if new else ()
        for chunk, vectors in zip(chunks, results, strict=True):
            packed = [vector.tobytes() for vector in normalize(vectors).astype(np.float16)]
            entries = [
                (keys[t], (owners or {}).get(t), v) for t, v in zip(chunk, packed, strict=True)
            ]
            known.update((key, value) for key, _, value in entries)
            if self.cache:
                self.cache.put(entries)
            self.progress(f"Embedding {(done := done + len(chunk)):,} of {len(new):,}")
        joined = np.frombuffer(b"".join(known[keys[text]] for text in texts), np.float16)
        return joined.reshape(len(texts), -1).astype(np.float32)
