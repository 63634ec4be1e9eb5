"""Drivers for the frameworks that pause a run to ask for approvals."""

from pydantic_ai import ModelAPIError, UnexpectedModelBehavior

from agentguard.integration import awaited
from testkit.drivers.base import PROVIDER_ERRORS, Driver, Killed, Run
from testkit.frameworks import OpenAIAgents, PydanticAI, client_at


class PausingDriver(Driver):
    """An agent in a framework that ends its run at a held call, and is resumed from saved state."""

    framework = None
    pauses = True

    def __init__(self, provider_url, stack):
        self._client, self._conversations = client_at(provider_url), 0

    def begin(self, world):
        super().begin(world)
        self._conversations += 1
        id = world.conversation_id or f"c{self._conversations}"
        self._options = {"conversation_id": id, "streams": world.streams}
        self._history, self._paused, self._lost = [], None, None

    def restart(self, settings):
        world = self.world
        self._app = self.framework(self._client, self._on_call, settings, world.api, world.options)

    def step(self, user_text=None):
        self._history += [self._app.user_message(user_text)] if user_text else []
        self._paused = None
        self._run(lambda: self._app.run(None, self._history, **self._options))

    def collect(self, verdict=None, lost=None):
        if self._paused:
            self._lost = lost
            self._run(lambda: self._app.resume(self._paused, **self._options))
            self._lost = None

    def _run(self, run):
        try:
            result = awaited(run).blocking()
        except* (*PROVIDER_ERRORS, ModelAPIError, UnexpectedModelBehavior) as errors:
            self.world.errors += errors.exceptions
        except* Killed:
            pass
        else:
            if not self._lost:
                self._history = self._app.history(result)
                self._paused = result if self._app.paused(result) else None
                self.world.shown.append(str(self._app.output(result)))

    def _on_call(self, id, name, amount):
        if self._lost == "before the tools":
            raise Killed
        self.world.ledger.append(Run(id, (name, amount), not self._lost))
        return "ok"


class AgentsRunner(PausingDriver):
    framework = OpenAIAgents


class PydanticCapability(PausingDriver):
    framework = PydanticAI
