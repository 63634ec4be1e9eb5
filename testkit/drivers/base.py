"""What every driver has in common."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import openai

from agentguard import ModelError
from testkit.frameworks import TOOL_NAMES
from testkit.shop import tool

TOOLS = [tool(name, ["amount"], amount="integer") for name in TOOL_NAMES]

PROVIDER_ERRORS = (openai.OpenAIError, ModelError, json.JSONDecodeError)


class Killed(BaseException):
    """The process dies as a tool is about to run."""


class Run(NamedTuple):
    """One line of the ledger. `is_kept` is False if the agent then lost the tool's result."""

    id: str
    call: tuple[str, int]
    is_kept: bool


@dataclass
class World:
    """What lies outside the guard in one conversation, and so outlasts a restart.

    Attributes:
        api: "chat" or "responses".
        options: The application's own request parameters, such as a temperature.
        ledger: Every call that a tool really ran.
        shown: Every text that the user could read.
        errors: The provider's errors that reached the agent.
    """

    api: str
    streams: bool
    conversation_id: str | None
    options: dict
    ledger: list = field(default_factory=list)
    shown: list = field(default_factory=list)
    errors: list = field(default_factory=list)


class Driver:
    """An agent that takes one step at a time. Each method returns once it has ended or waits."""

    verdicts_from = ("queue",)
    """Who can give a verdict: the "queue", the "application", or both."""
    pauses = False
    """Whether a held run is saved, so that it is still paused after its answer was lost."""
    rejoins = False
    """Whether a retry with a conversation id joins the review that the first try left."""

    def __init__(self, provider_url, stack: ExitStack):
        """Set up what all conversations share. `stack` closes it."""
        self.client = openai.OpenAI(base_url=provider_url, api_key="key", max_retries=0)
        stack.enter_context(self.client)

    def begin(self, world):
        """Begin a conversation."""
        self.world = world

    def restart(self, settings):
        """Kill the process, if there is one, and start another with these guard settings."""
        raise NotImplementedError

    def step(self, user_text=None):
        """Ask the model and run its calls. If the last step still waits, this is a retry."""
        raise NotImplementedError

    def collect(self, verdict=None, lost=None):
        """Go on from a review that has been decided, or give the application's own `verdict`.

        With `lost`, the agent loses the answer "before the tools" or "after the tools" have run.
        """
        raise NotImplementedError

    def hang_up(self):
        """Give up on whatever waits for a verdict."""

    def end(self):
        """End the conversation, and leave nothing running."""
