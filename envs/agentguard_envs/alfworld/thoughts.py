"""The Soft-SC paper's handling of thoughts: they are judged by the actions that they lead to."""

from __future__ import annotations

from dataclasses import dataclass, replace

from agentguard._internal.flow import Flow, perform
from agentguard.models import Capabilities, Draw, Model, Request, Sample

_TRIES = 3


def is_thought(text: str) -> bool:
    """Whether a reply is a note to oneself, such as "think: I need a mug", and not a command."""
    return text.lstrip("> ").lower().startswith("think")


@dataclass
class LookAhead:
    """Wraps a model so that sampled thoughts are followed on to the actions that they lead to.

    The `native` of such a sample lists the thoughts that came before its action.
    """

    model: Model

    def __post_init__(self) -> None:
        self.name = self.model.name
        self.capabilities = Capabilities(
            remote=self.model.capabilities.remote, raw_logprobs=self.model.capabilities.raw_logprobs
        )

    def sample(self, request: Request) -> Flow[Draw]:
        """Draw samples. If about half or more are thoughts, return the actions after those."""
        request = replace(request, alpha=None)
        samples = (yield from perform(self.model.sample, request)).samples
        thoughts = [sample for sample in samples if is_thought(sample.text)]
        if not thoughts or len(thoughts) < len(samples) // 2:
            return Draw(samples)
        actions = []
        for index, sample in enumerate(thoughts):
            actions.append((yield from self._act_on(sample, request, index)))
        return Draw(actions)

    def _act_on(self, sample: Sample, request: Request, index: int) -> Flow[Sample]:
        messages, thoughts = list(request.prompt.messages), list[str]()
        while is_thought(sample.text) and len(thoughts) < _TRIES:
            thoughts.append(sample.text.strip().partition("\n")[0])
            messages += [
                {"role": "assistant", "content": thoughts[-1]},
                {"role": "user", "content": "OK."},
            ]
            prompt = replace(request.prompt, messages=list(messages))
            onward = replace(
                request,
                prompt=prompt,
                n=1,
                first=(request.first + index + 1) * 1000 + len(thoughts),
            )
            sample = (yield from perform(self.model.sample, onward)).samples[0]
        return replace(sample, native=thoughts, hidden_thoughts=True)
