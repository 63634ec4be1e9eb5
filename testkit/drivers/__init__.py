"""One agent for each integration, behind one interface, for tests/test_fail_closed.py.

To add a framework whose model call waits for the verdict, subclass `RequestDriver`, write
`connect`, and list the class in `DRIVERS`. `Decide` is the shortest example. A framework that
pauses and resumes implements `Driver` itself, as `GraphDriver` does.
"""

from testkit.drivers.base import World
from testkit.drivers.graphs import Middleware, ReviewNode
from testkit.drivers.pausing import AgentsRunner, PydanticCapability
from testkit.drivers.requests import (
    WAITS,
    Decide,
    LiteLLMProxy,
    Proxy,
    WrapWithHandler,
    WrapWithHold,
)

__all__ = ["DRIVERS", "WAITS", "World"]

DRIVERS = [
    Decide,
    WrapWithHold,
    WrapWithHandler,
    Proxy,
    LiteLLMProxy,
    Middleware,
    ReviewNode,
    AgentsRunner,
    PydanticCapability,
]
