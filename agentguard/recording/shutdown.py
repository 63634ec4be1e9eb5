"""Storing the queued steps when the process gets SIGTERM, as it does in a rolling deployment.

Python's default for SIGTERM ends the process at once, with no wait for threads. The handler here
stores what is queued, and then does whatever the signal would have done without the handler.
"""

from __future__ import annotations

import signal
import threading
import time
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

if TYPE_CHECKING:
    from agentguard.recording.observer import Observer
    from agentguard.recording.writer import Writer

_OBSERVER_SECONDS = 3
_TOTAL_SECONDS = 8  # Docker kills a container ten seconds after SIGTERM.

observers: WeakSet[Observer] = WeakSet()
writers: WeakSet[Writer] = WeakSet()
_is_installed = threading.Event()


def handle_sigterm() -> None:
    """Install the handler, once. Python lets only the main thread do that."""
    if _is_installed.is_set() or threading.current_thread() is not threading.main_thread():
        return
    _is_installed.set()
    previous = signal.getsignal(signal.SIGTERM)
    if previous == signal.SIG_DFL or callable(previous):
        signal.signal(signal.SIGTERM, partial(_on_sigterm, previous))


def _on_sigterm(previous: Any, number: int, frame: Any) -> None:
    started, is_fatal = time.monotonic(), not callable(previous)
    # Wait for observed steps only if the signal ends the process. Otherwise they keep running.
    for observer in list(observers) if is_fatal else ():
        observer.finish(started + _OBSERVER_SECONDS - time.monotonic())
    for writer in list(writers):
        writer.finish(started + _TOTAL_SECONDS - time.monotonic())
    if is_fatal:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    else:
        previous(number, frame)
