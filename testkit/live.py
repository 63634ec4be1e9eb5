"""Changing a store's live settings, and having the process's guards see the change at once."""

from agentguard import Guard, ScriptedModel
from agentguard.backtest.change import SettingsHistory
from agentguard.live.feed import Feed
from agentguard.live.overrides import Overrides
from agentguard.store import settings
from testkit.shop import ASK, TOOLS, refund

CAP = {"tools": "refund", "require": "args.amount <= 50", "message": "At most 50.", "effect": "ask"}


def poll(store, agent=None):
    Feed.of(store, agent).refresh()


def publish(store, overrides, agent=None, body=None):
    """Save a version with none of the checks that an operator's change gets."""
    number = len(SettingsHistory(store, agent).versions()) + 1
    version = settings.Version(number=number, created=0, author="test", note="")
    settings.add_version(store.database, agent, version, body or Overrides(overrides).body)
    poll(store, agent)


def observed_refunds(store, agent):
    """Record three refunds by a live guard that observes. Two have a confidence of 0.6."""
    settings = {"mode": "observe", "policy": "greedy", "read_only": ["lookup"], "agent": agent}
    # While observing, the action is one plain sample. This seed draws the likelier refund.
    guard = Guard(store=store, live_settings=True, seed=1, **settings)
    for amount, chance in ((5, 0.6), (20, 0.6), (80, 0.9)):
        model = ScriptedModel({refund(amount): chance, refund(1): 1 - chance})
        guard.replace(model=model).decide(ASK, TOOLS, conversation_id=f"{agent}{amount}")
    guard.flush()
    poll(store, agent)
    return guard
