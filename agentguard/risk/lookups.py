"""The look-ups that nearly always come before a tool, and a signal for one that is missing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from agentguard.messages import Action, Message, Record, past_calls
from agentguard.risk.evidence import Evidence
from agentguard.risk.signals import Signal

MISSING_LOOKUP = "missing_lookup"

_LEAST_SHARE = 0.9
_LEAST_CONVERSATIONS = 20


class UsualLookups(Record):
    """For each write, the look-ups that came before it in at least 90% of conversations.

    `calibrate` learns these from the labels. They can also be learned from recorded conversations
    with no labels, and then used as a check:

        usual = UsualLookups.learn(conversations, read_only=["get_order"])
        Guard(model, read_only=["get_order"], verify=usual)

    Attributes:
        before: For each write, the share of conversations in which each usual look-up came first.
    """

    before: dict[str, dict[str, float]] = {}

    @classmethod
    def learn(
        cls, conversations: Iterable[Sequence[Message]], read_only: Collection[str]
    ) -> UsualLookups:
        """Learn from whole conversations, each a list of messages in OpenAI's format.

        Args:
            conversations: The conversations. A write must occur in 20 of them to be learned.
            read_only: The names of the look-ups. Every other tool counts as a write.
        """
        seen: list[tuple[object, str, Collection[str]]] = []
        for number, messages in enumerate(conversations):
            looked_up: set[str] = set()
            for past in past_calls(messages):
                if past.call.name not in read_only:
                    seen.append((number, past.call.name, frozenset(looked_up)))
                elif past.succeeded:
                    looked_up.add(past.call.name)
        return cls._count(seen)

    @classmethod
    def from_evidence(cls, writes: Iterable[tuple[str, Evidence]]) -> UsualLookups:
        """Learn from the evidence about writes, each paired with the id of its conversation."""
        return cls._count((conversation, e.tool, e.lookups) for conversation, e in writes)

    @classmethod
    def _count(cls, writes: Iterable[tuple[object, str, Collection[str]]]) -> UsualLookups:
        # Count only a conversation's first call to each tool, so that a long one cannot dominate.
        first: defaultdict[str, dict[object, Collection[str]]] = defaultdict(dict)
        for conversation, tool, lookups in writes:
            first[tool].setdefault(conversation, lookups)
        before = {}
        for tool, conversations in sorted(first.items()):
            counts = Counter(name for lookups in conversations.values() for name in lookups)
            shares = {name: counts[name] / len(conversations) for name in sorted(counts)}
            usual = {name: round(n, 3) for name, n in shares.items() if n >= _LEAST_SHARE}
            if usual and len(conversations) >= _LEAST_CONVERSATIONS:
                before[tool] = usual
        return cls(before=before)

    def signal(self, tool: str, lookups: Collection[str], call: int | None = None) -> Signal | None:
        """Return a signal if a usual look-up is not among the `lookups` that have succeeded.

        The signal's value is the share of conversations in which that look-up came first.
        """
        missing = [
            (n, name) for name, n in self.before.get(tool, {}).items() if name not in lookups
        ]
        if not missing:
            return None
        share, name = max(missing)
        message = (
            f"{name} comes before {tool} in {share:.0%} of conversations, but not in this one."
        )
        return Signal(name=MISSING_LOOKUP, value=share, message=message, call=call)

    def __call__(self, messages: Sequence[Message], action: Action) -> str | None:
        """Object to a write whose usual look-up is missing. This makes it a `verify` check."""
        lookups = {past.call.name for past in past_calls(messages) if past.succeeded}
        signals = (self.signal(call.name, lookups) for call in action.tool_calls)
        return next((signal.message for signal in signals if signal), None)
