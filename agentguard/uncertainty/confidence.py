"""How likely the model is to take an action, and to give each of its arguments."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

from agentguard.messages import ToolCall
from agentguard.messages.extractors import Span
from agentguard.selection import Option, Proposal, Reader

_NUMBER_CHARACTERS = tuple("0123456789.eE")


def shrunk_share(votes: int, samples: int) -> float | None:
    """The chance that one more sample agrees, leaving room for an action not yet seen."""
    return votes / (samples + 1) if samples > 1 else None


def masses(proposals: Iterable[Proposal]) -> dict[Hashable, float]:
    """For each action, the summed probability of its distinct finished paths."""
    paths = {
        tuple([token.id for token in proposal.path]): proposal
        for proposal in {id(proposal): proposal for proposal in proposals}.values()
        if proposal.layout and not proposal.problem
    }
    # Paths that differ only from a prose argument onwards are one event, measured several times.
    events: dict[tuple[Hashable, Hashable], list[float]] = {}
    for ids, proposal in paths.items():
        prose = proposal.prose_tokens
        logprob = sum([token.logprob for i, token in enumerate(proposal.path) if i not in prose])
        event = proposal.key, ids[: min(prose, default=None)]
        events.setdefault(event, []).append(math.exp(logprob) * _chance_of_ending(ids, paths))
    totals: dict[Hashable, float] = {}
    for (key, _), estimates in events.items():
        totals[key] = min(1.0, totals.get(key, 0.0) + fmean(estimates))
    return totals


def _chance_of_ending(
    ids: tuple[Hashable, ...], paths: dict[tuple[Hashable, ...], Proposal]
) -> float:
    """Hosted models report no end token, so stopping has what going on leaves over."""
    length = len(ids)
    if not paths[ids].path[-1].text:
        return 1.0
    onward = {
        other[length]: proposal.path[length].logprob
        for other, proposal in paths.items()
        if len(other) > length and other[:length] == ids
    }
    return max(0.0, 1 - sum(map(math.exp, onward.values())))


def confidence(option: Option, samples: int, mass: dict[Hashable, float] | None) -> float | None:
    """`mass` is None when the model's own log-probabilities are not known."""
    if not option.valid:
        return 0.0
    if mass is None or any(proposal.goes_by_votes for proposal in option.proposals):
        return shrunk_share(option.count, samples)
    return mass[option.best.key]


def argument_confidences(
    chosen: Proposal,
    proposals: Sequence[Proposal],
    reader: Reader,
    mass: dict[Hashable, float] | None,
) -> list[dict[str, float]]:
    """For each call, the chance of each value. Prose and values without evidence are left out."""
    result = []
    for index, call in enumerate(chosen.action.tool_calls):
        rivals = [p for p in proposals if any(c.name == call.name for c in p.action.tool_calls)]
        chances = {}
        for name in call.arguments:
            agreeing = [rival for rival in rivals if _gives(rival, call, name)]
            chance = shrunk_share(len(agreeing), len(rivals))
            if mass is not None and chosen.layout and not chosen.after_thought:
                # One path misses other spellings of the value, such as 20.0 for 20.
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
    # That last token also decides what follows the value, which is no doubt about the value.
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
