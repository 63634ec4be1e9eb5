"""Starting a hosted step's votes before its first sample has ended.

Votes are the further samples that show how sure a model is of a write. Drawn after the first
sample, they double the time of the step. So they start at the earlier of two moments:

1. With the first sample, if the forecast expects the step to need votes.
2. When the name of a write tool appears in the first sample's stream.

Early votes are the very requests that would have been sent later, and they are thrown away if the
first sample needs none. So they change a step's time and cost, but never its decision.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from agentguard._internal.background import Background
from agentguard._internal.flow import Flow, perform
from agentguard.models import Draw, Model, Request
from agentguard.models.meter import EarlyMeter
from agentguard.models.protocol import CallWatch
from agentguard.selection.forecast import Features, VoteForecast, features_of

_LEAST_WAIT_FOR_UNUSED = 1.0


@dataclass
class VoteTiming:
    """What a guard has learned from earlier steps about when to start its votes.

    Attributes:
        scored_models: The models whose latest tool call came with log-probabilities. Their writes
            seldom need votes, so their votes never start early.
        servers: What the back ends have learned about each server's streams.
    """

    forecast: VoteForecast = field(default_factory=VoteForecast)
    scored_models: set[str] = field(default_factory=set)
    servers: dict[Any, Any] = field(default_factory=dict)


@dataclass
class EarlyVotes:
    """The first round of one attempt's votes, which may start beside the first sample.

    Attributes:
        is_write: Says from a tool's name whether its calls are guarded.
        predicts: Whether the forecast may start the votes.
        watch: For the first sample's request. None if the votes will not start on sight of a write.
    """

    timing: VoteTiming
    is_write: Callable[[str], bool]
    predicts: bool
    watch: CallWatch | None = None
    _model: str | None = None
    _features: Features | None = None
    _drawing: Background[Draw] | None = None

    def prepare(self, model: Model, votes: Request) -> Flow[None]:
        """Get the request for the votes ready, and send it now if the forecast says so."""
        self._model = model.name
        if model.name in self.timing.scored_models:
            return
        self._count, self._step_meter, self._meter = votes.n, votes.meter, EarlyMeter(votes.meter)
        flow = perform(model.sample, replace(votes, meter=self._meter))
        self._drawing = drawing = yield from Background.of(flow)
        self._features = features_of(votes.prompt.messages) if self.predicts else None
        if self._features and self.timing.forecast.expects_votes(self._features):
            drawing.start()
            return

        def on_call(tool: str) -> None:
            if self.is_write(tool):
                drawing.start()

        self.watch = CallWatch(on_call, self.timing.servers)

    def learn(self, needs_votes: bool, call_has_logprobs: bool | None) -> None:
        """Learn from the first sample. `call_has_logprobs` is None if that sample has no call."""
        if self._features:
            self.timing.forecast.learn(self._features, needs_votes)
        if self._model is not None and call_has_logprobs:
            self.timing.scored_models.add(self._model)
        elif self._model is not None and call_has_logprobs is False:
            self.timing.scored_models.discard(self._model)

    @property
    def under_way(self) -> int:
        """How many votes have been started and not yet collected."""
        return self._count if self._drawing and self._drawing.started else 0

    def collect(self) -> Flow[Draw]:
        """Wait for the votes that are under way, for as long as later votes would be given."""
        assert self._drawing
        step, drawing, self._drawing = self._step_meter, self._drawing, None
        try:
            yield from drawing.wait(step.deadline_for(self._count, time.monotonic()))
            if self._meter.first_sample_seconds is not None:
                # Once a vote has arrived, the back end itself gives up on the others in time.
                yield from drawing.wait(None)
            draw = drawing.result()
        finally:
            self._stop(drawing)
        step.sent, is_copy = self._meter.sent, step.reply_ids & self._meter.reply_ids
        step.reply_ids |= self._meter.reply_ids
        # A cache that answered a vote with the first sample's response has cast no vote.
        return Draw([]) if is_copy else draw

    def wait_for_unused(self) -> Flow[None]:
        """Let votes that the step does not need end, so that the meter has their whole bill.

        They get as long again as the first sample took, so that a hung vote cannot hold a reply.
        """
        if not (self._drawing and self.under_way):
            return
        step = self._step_meter
        limit = time.monotonic() + max(step.first_sample_seconds or 0, _LEAST_WAIT_FOR_UNUSED)
        yield from self._drawing.wait(min(limit, step.deadline or limit))

    def close(self) -> None:
        """Stop whatever is still running, as when the first sample fails or the caller leaves."""
        if self._drawing:
            self._stop(self._drawing)
            self._drawing = None

    def _stop(self, drawing: Background[Draw]) -> None:
        drawing.cancel()
        self._meter.abandoned = True
