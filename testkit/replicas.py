"""Replicas of examples/served_agent, on the listening sockets whose numbers are the arguments.

A replica that dies is started again. To have one die, create a file in the current folder that is
named after one of `POINTS`: the first replica to reach that point removes the file, and is killed.
The replicas are forked, so that they pay for their imports once.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import wraps

POINTS = [
    "taken by a worker",
    "resume claimed",
    "verdict collected",
    "before the tool",
    "after the tool",
    "before the answer",
]


def die_at(point):
    with suppress(FileNotFoundError):
        os.remove(point)
        os.kill(os.getpid(), signal.SIGKILL)


def trap(owner, name, before=None, after=None):
    original = getattr(owner, name)

    @wraps(original)
    def trapped(*arguments, **options):
        if before:
            die_at(before)
        result = original(*arguments, **options)
        if after:
            die_at(after)
        return result

    setattr(owner, name, trapped)


def main(descriptors):
    import app
    import langchain_openai  # noqa: F401
    import uvicorn

    from agentguard.reviews import client, worker
    from agentguard_langgraph import ReviewWorker, interrupts, middleware, wakeup

    # Real leases would have the test wait for over a minute after each kill.
    worker.LEASE_SECONDS, client.LEASE_SECONDS, worker._LONGEST_BACKOFF = 2.5, 1, 0.5
    trap(ReviewWorker, "wake", before="taken by a worker")
    trap(wakeup, "Command", before="resume claimed")
    trap(interrupts, "_first_verdict", after="verdict collected")
    trap(middleware, "run_once", before="before the tool")
    trap(client.ReviewClient, "confirm", before="after the tool")
    trap(app, "send_answer", before="before the answer")
    asyncio.run(app.create_tables())

    def start(descriptor):
        if not (child := os.fork()):
            try:
                config = uvicorn.Config(app.app, log_level="warning")
                uvicorn.Server(config).run([socket.socket(fileno=descriptor)])
            finally:
                os._exit(1)
        return child

    replicas = {start(descriptor): descriptor for descriptor in descriptors}
    while (ended := os.wait())[1] == signal.SIGKILL:
        descriptor = replicas.pop(ended[0])
        replicas[start(descriptor)] = descriptor
    for child in replicas.keys() - {ended[0]}:  # A replica has failed by itself.
        os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
