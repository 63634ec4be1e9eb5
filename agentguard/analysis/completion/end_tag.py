"""The "lora" and "prompted" methods: how likely a language model is to write "END" next."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from typing import Any

from agentguard.analysis.briefs import dialogue
from agentguard.analysis.completion.learned import FEWEST_TRAINED, MOST_TRAINED, CompletionScores
from agentguard.analysis.model_client import transcript
from agentguard.analysis.options import Options, Progress
from agentguard.errors import InputError, needs_extra
from agentguard.messages import Json
from agentguard.traces import Conversation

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
    """A local model that reads a conversation's last `window` tokens and predicts the end tag.

    Until `fit` is called, an instruction with two examples tells the model about the tag.
    """

    def __init__(self, name: str, window: int = 128, seed: int = 0) -> None:
        if name.startswith(("openai", "vllm:")):
            raise InputError("An end-tag model must run on this machine: use hf:NAME or a folder.")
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
        """Train a new LoRA adapter on whole conversations. Prompts then omit the instruction.

        `tagged=False` leaves the tag off the examples, which is a baseline for the benchmarks.
        """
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
        """Return the probability that the end tag comes after these messages."""
        ids = self._tensor(self._ids(messages) + self._tag[:-1])
        logits = self._network(input_ids=ids, logits_to_keep=len(self._tag)).logits[0]
        return float(logits.log_softmax(-1)[range(len(self._tag)), self._tag].sum().exp())

    @torch.no_grad()
    def work_left(self, messages: Sequence[Json], tokens: int = 40) -> str:
        """Return the text with which the model would continue the conversation."""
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


def score_by_end_tag(
    conversations: Iterable[Conversation], halves: Sequence[int], options: Options
) -> CompletionScores:
    """Score each conversation, and say how the model expects each unfinished one to go on.

    `halves` has 0 or 1 for each conversation. With the "lora" method, an adapter that is trained
    on one half scores the other.
    """
    tails = [dialogue(conversation.messages)[-16:] for conversation in conversations]
    model = EndTagModel(str(options.model), seed=options.seed)
    chances, work_left = [0.0] * len(tails), {}
    for half in sorted(set(halves)):
        if options.completion == "lora":
            others = [tail for tail, own in zip(tails, halves, strict=True) if own != half]
            if len(others) < FEWEST_TRAINED / 4:
                raise InputError(f"An adapter needs {FEWEST_TRAINED} different conversations.")
            model.fit(others[: MOST_TRAINED // 2], options.progress)
        scored = [at for at, own in enumerate(halves) if own == half]
        for number, at in enumerate(scored):
            options.progress(f"Scoring {number:,} of {len(scored):,} in half {half + 1}")
            chances[at] = model.probability(tails[at])
            if chances[at] < 0.5:
                work_left[at] = model.work_left(tails[at])
    return CompletionScores(chances, work_left=work_left)
