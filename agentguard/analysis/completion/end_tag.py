"""Completion as the probability of an end tag, from a LoRA adapter or from a prompt alone."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from agentguard.analysis.goals.embeddings import Progress
from agentguard.analysis.model_client import transcript
from agentguard.errors import InputError, needs_extra
from agentguard.messages import Json

with needs_extra("lora", "An end-tag model"):
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from agentguard.models.local.weights import best_device

TAG = "END\n"
_INSTRUCTION = (
    "Logs of an assistant's work follow. When the user's goal has been reached, the next line is "
    "END. Otherwise the log goes on.\n\nuser: What is 2 + 2?\nassistant: It is 4.\nEND\n\n"
    "user: Book a table.\nassistant: For how many?\nuser: Two.\nassistant: It is booked.\nEND\n\n"
)
_MESSAGE_LENGTH = 120


class EndTagModel:
    """It reads a conversation's last `window` tokens."""

    def __init__(self, name: str, window: int = 128, seed: int = 0) -> None:
        if name.startswith(("openai", "vllm:")):
            raise InputError("An end-tag model runs here: use hf:NAME or a folder.")
        name = name.removeprefix("hf:")
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._network: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._network.to(best_device()).eval()
        self._window, self._seed = window, seed
        self._lead, self._tag = self._encode(_INSTRUCTION), self._encode(TAG)

    def fit(
        self,
        conversations: Sequence[Sequence[Json]],
        progress: Progress = lambda text: None,
        epochs: int = 3,
        tagged: bool = True,
    ) -> None:
        """Train an adapter in place of any earlier one. The instruction is then dropped."""
        torch.manual_seed(self._seed)
        base = (
            self._network.unload() if isinstance(self._network, peft.PeftModel) else self._network
        )
        settings = peft.LoraConfig(r=8, lora_alpha=32, target_modules="all-linear")
        self._network, self._lead = peft.get_peft_model(base, settings).train(), []
        trainable = [weight for weight in self._network.parameters() if weight.requires_grad]
        optimiser = torch.optim.AdamW(trainable, lr=2e-4, weight_decay=0.01)
        examples = [self._ids(messages) + self._tag * tagged for messages in conversations] * epochs
        random.Random(self._seed).shuffle(examples)
        for number, ids in enumerate(examples):
            progress(f"Training: step {number:,} of {len(examples):,}")
            self._network(input_ids=self._tensor(ids), labels=self._tensor(ids)).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        self._network.eval()

    @torch.no_grad()
    def probability(self, messages: Sequence[Json]) -> float:
        ids = self._tensor(self._ids(messages) + self._tag[:-1])
        logits = self._network(input_ids=ids, logits_to_keep=len(self._tag)).logits[0]
        return float(logits.log_softmax(-1)[range(len(self._tag)), self._tag].sum().exp())

    @torch.no_grad()
    def work_left(self, messages: Sequence[Json], tokens: int = 40) -> str:
        """How the model expects the conversation to have gone on."""
        ids = self._tensor(self._ids(messages))
        written = self._network.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=tokens,
            do_sample=False,
        )
        return str(self._tokenizer.decode(written[0, ids.shape[1] :])).partition(TAG)[0].strip()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _ids(self, messages: Sequence[Json]) -> list[int]:
        tail = transcript(messages[-self._window :], _MESSAGE_LENGTH) or "\n"
        return self._lead + self._encode(tail)[-self._window :]

    def _tensor(self, ids: list[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self._network.device)
