"""Streaming a reply's words while a walk is still drawing the step's samples."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from agentguard._internal.flow import Call, Emit, Flow
from agentguard.messages.markup import certain_words
from agentguard.models.protocol import Draw, Piece, Sample

OnSamples = Callable[[Sequence[Sample]], bool]
"""Receives the samples so far after each pass, and returns whether the walk should go on."""


def streamed(draw: Callable[[OnSamples], Draw]) -> Flow[Draw]:
    """Run `draw` in a thread, and emit the words of its first sample as they are written.

    Nothing is emitted until every sample has begun with words. If one begins with a tool call, the
    guard must stay free to choose that call, so the reply then arrives whole.
    """
    events = SimpleQueue[Sequence[Sample] | Draw | BaseException]()
    is_wanted, shown = True, ""

    def on_samples(samples: Sequence[Sample]) -> bool:
        events.put(samples)
        return is_wanted

    def work() -> None:
        try:
            events.put(draw(on_samples))
        except BaseException as error:
            events.put(error)

    # The thread holds the model's lock, so a slow reader does not hold up other steps.
    threading.Thread(target=contextvars.copy_context().run, args=[work], name="agentguard").start()
    try:
        while not isinstance(event := (yield Call(events.get)), Draw):
            if isinstance(event, BaseException):
                raise event
            if shown or all(certain_words(sample.text, sample.syntax) for sample in event):
                words = certain_words(event[0].text, event[0].syntax)
                if len(words) > len(shown) and words.startswith(shown):
                    yield Emit(Piece(words[len(shown) :]))
                    shown = words
    finally:
        is_wanted = False
    event.samples[0].streamed = shown
    return event
