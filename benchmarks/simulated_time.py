"""An event loop whose clock counts the process's CPU time, and skips every wait.

A benchmark of hosted calls is nearly all waiting. On this clock an hour of calls takes seconds, the
code's own work still counts in full, and other programs on the machine do not disturb the result.
"""

import asyncio
import selectors
import time
from unittest.mock import patch


class _Selector(selectors.DefaultSelector):
    skipped = 0.0
    busy_threads = 0

    def select(self, timeout=None):
        if not timeout or self.busy_threads:
            return super().select(timeout)
        if not (ready := super().select(0)):
            self.skipped += timeout
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, *args):
        """Let no time be skipped while a thread works for the loop."""

        def ended(_):
            self._selector.busy_threads -= 1

        self._selector.busy_threads += 1
        future = super().run_in_executor(*args)
        future.add_done_callback(ended)
        return future


def simulate(coroutine):
    """Run the coroutine with `time.monotonic` on the simulated clock, and return its result."""
    selector, offset = _Selector(), time.monotonic() - time.process_time()
    with (
        patch("time.monotonic", lambda: offset + time.process_time() + selector.skipped),
        asyncio.Runner(loop_factory=lambda: _Loop(selector)) as runner,
    ):
        return runner.run(coroutine)
