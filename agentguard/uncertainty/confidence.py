"""How likely the model is to take an action, and to give each of its arguments."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from agentguard.messages import ToolCall
from agentguard.messages.extractors import Span
from agentguard.selection import Option, Proposal, Reader
from agentguard.selection.sampler import Votes

_NUMBER_CHARACTERS = tuple("0123456789.eE")


def shrunk_share(votes: int, samples: int) -> float | None:
    """Return the chance that one more sample agrees. The added 1 leaves room for a new action."""
    return votes / (samples + 1) if samples > 1 else None


def confidence(option: Option, votes: Votes, mass: dict[Hashable, float] | None) -> float | None:
    """Return how likely the model is to take this action, or None if there is no evidence.

    Args:
        option: The action, with the samples that proposed it.
        votes: The step's votes.
        mass: Each action's summed probability. It is None without log-probabilities.
    """
    if not option.valid:
        return 0.0
    if mass is None or any(proposal.goes_by_votes for proposal in option.proposals):
        agreeing = sum(voter.key == option.best.key for voter in votes.cast)
        return min(agreeing / (votes.wanted + 1), votes.ceiling) if len(votes.cast) > 1 else None
    return mass[option.best.key]


def chance_of_reply(votes: Votes, has_every_token: bool) -> float | None:
    """Return how likely the model is to answer in any words at all, and not with a call.

    Args:
        votes: The step's votes. With fewer than two there may be no evidence, which gives None.
        has_every_token: Whether the samples have probabilities from their very first token on.
            Hosted models leave out the tokens that decide between a reply and a call.
    """
    calls = [voter for voter in votes.cast if not voter.is_reply]
    if has_every_token and calls and all(c.layout and not c.after_thought for c in calls):
        # The first token decides, and its probability is finer than a count of ten votes.
        openings = {call.path[0].id: math.exp(call.path[0].logprob) for call in calls}
        if not any(v.is_reply and v.path and v.path[0].id in openings for v in votes.cast):
            return max(0.0, 1 - sum(openings.values()))
    replies = len(votes.cast) - len(calls)
    return replies / (votes.wanted + 1) if len(votes.cast) > 1 else None


def argument_confidences(
    chosen: Proposal,
    proposals: Sequence[Proposal],
    reader: Reader,
    mass: dict[Hashable, float] | None,
) -> list[dict[str, float]]:
    """Return how likely each call's values are. Prose and values with no evidence are omitted."""
    result = []
    for index, call in enumerate(chosen.action.tool_calls):
        rivals = [p for p in proposals if any(c.name == call.name for c in p.action.tool_calls)]
        chances = {}
        for name in call.arguments:
            agreeing = [rival for rival in rivals if _gives(rival, call, name)]
            chance = shrunk_share(len(agreeing), len(rivals))
            if mass is not None and chosen.layout and not chosen.after_thought:
                # Take the larger estimate: the chosen path misses other spellings, as 20.0 for 20.
                known = sum(mass.get(key, 0) for key in {rival.key for rival in agreeing})
                along_path = _value_probability(chosen, chosen.layout.arguments[index].get(name))
                chance = min(1.0, max(known, along_path))
            if chance is not None and name not in reader.prose.get(call.name, ()):
                chances[name] = chance
        result.append(chances)
    return result


def _gives(proposal: Proposal, call: ToolCall, argument: str) -> bool:
    return any(
        other.name == call.name and other.arguments.get(argument, ...) == call.arguments[argument]
        for other in proposal.action.tool_calls
    )


def _value_probability(proposal: Proposal, span: Span | None) -> float:
    """The probability of a value, given what was written before it."""
    if span is None:
        return 0.0
    tokens, value = proposal.sample.tokens, proposal.sample.text[slice(*span)]
    is_number = value[-1:].isdigit()
    # A number ends only with the token after it: 5 could have become 50.
    indices = proposal.tokens_in((span[0], span[1] + is_number))
    if not indices:
        return 1.0
    last = tokens[indices[-1]]
    # The last token may run past the value, as `",` does. Add up the alternatives that end the
    # value in the same way, since they differ only in what follows it.
    rest = last.text[: len(last.text) - (proposal.ends[indices[-1]] - span[1])]
    closing = sum(
        math.exp(option.logprob)
        for option in {option.id: option for option in (*last.top, last)}.values()
        if option is last
        or (
            option.text.startswith(rest)
            and not (is_number and option.text[len(rest) :].startswith(_NUMBER_CHARACTERS))
        )
    )
    return min(1.0, closing * math.exp(sum(tokens[index].logprob for index in indices[:-1])))
