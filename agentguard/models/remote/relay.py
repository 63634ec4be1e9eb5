"""Passing a sample's text on as it arrives, while its tool calls wait for the decision."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from agentguard._internal.flow import Call, Emit, Flow
from agentguard.errors import ModelError
from agentguard.models.meter import Meter
from agentguard.models.protocol import Piece

Event = TypeVar("Event")

NOT_JSON = "The provider's answer is not JSON: retry, or check base_url."
PARTLY_STREAMED = "Part of the answer had already streamed, so it was not asked for again."


class Relay(Generic[Event]):
    """Reads one stream, and emits its events until the first one that belongs to a call.

    With `holds=False` it emits every event.

    Attributes:
        text: The text that has been emitted.
        unsent: The events, as the provider gave them, that were held back.
        timed_out: Whether the step's deadline ended the stream.
    """

    def __init__(self, holds: bool = True) -> None:
        self._holds = holds
        self.text = ""
        self.unsent: list[Any] = []
        self.timed_out = False

    def read(
        self,
        open_blocking: Callable[[], Any],
        open_async: Callable[[], Any] | None,
        describe: Callable[[Event], tuple[Piece, bool]],
        meter: Meter,
    ) -> Flow[list[Event]]:
        """Return all of a stream's events, emitting the text as it arrives.

        `describe` returns an event's `Piece`, and whether the event is part of a tool call.

        Nothing is emitted before the first words, so a sample without words can still be replaced.
        """

        async def opened() -> Any:
            assert open_async
            source = open_async()
            return await source if inspect.isawaitable(source) else source

        source = yield Call(open_blocking, opened if open_async else None)
        is_async = hasattr(source, "__anext__")
        events: list[Event] = []
        waiting: list[Piece] = []
        holding = False
        advance = Call(
            lambda: next(source, None), (lambda: anext(source, None)) if is_async else None
        )
        try:
            while (event := (yield advance)) is not None:
                events.append(event)
                piece, has_call = describe(event)
                waiting.append(piece)
                holding |= has_call
                has_words = piece.text and (self.text or piece.text.strip())
                if (has_words and not holding) or not self._holds:
                    for piece in waiting:
                        self.text += piece.text
                        yield Emit(piece)
                    waiting.clear()
                if meter.expired:
                    self.timed_out = True
                    break
        except json.JSONDecodeError as error:
            raise ModelError(NOT_JSON) from error
        except Exception as error:
            if self.text:
                error.add_note(PARTLY_STREAMED)
            raise
        finally:
            close = getattr(source, "aclose", None) or source.close
            yield Call(close, close if is_async else None)
        self.unsent = [piece.native for piece in waiting]
        return events
