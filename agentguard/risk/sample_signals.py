"""What the samples show: the candidates, their confidences, and the signals from those."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from agentguard.models.protocol import LEAST_VOTING_TEMPERATURE
from agentguard.risk.decision import Candidate, Decision
from agentguard.risk.signals import Signal
from agentguard.selection import Proposal, group
from agentguard.selection.sampler import Sampler
from agentguard.uncertainty import ResponseTree
from agentguard.uncertainty.confidence import argument_confidences, chance_of_reply, confidence

_LONG_ARGUMENT_WORDS = 4
_NOTABLE_CHANCE_OF_REPLY = 0.05
"""On BFCL's dev tasks a model stays below this if a tool fits, and seldom does if none fits."""
_NO_EVIDENCE = (
    "There is no evidence of how sure the model is: that takes log-probabilities, "
    f"or several samples at a temperature of {LEAST_VOTING_TEMPERATURE} or more."
)
_ONLY_ONE_SAMPLE = (
    "There is no evidence of how sure the model is: the provider runs tools of its own in this "
    "request, so the guard could draw only one sample."
)


def draft_decision(sampler: Sampler, tree: ResponseTree | None) -> Decision:
    """Return the decision for the sampler's chosen action, before the gate has seen it."""
    chosen, mass, votes = sampler.chosen, sampler.mass, sampler.votes
    has_every_token = mass is not None and sampler.model.capabilities.decoded_by_guard
    of_reply = chance_of_reply(votes, has_every_token) if sampler.reader.tools else None
    candidates = [
        Candidate(
            action=option.action,
            count=option.count,
            score=score,
            confidence=confidence(option, votes, mass),
            problem=option.best.problem,
        )
        for option, score in sampler.ranked
    ]
    decision = Decision(
        model=sampler.model.name,
        policy=sampler.policy.name,
        action=chosen.action,
        candidates=candidates,
        confidence=candidates[0].confidence,
        argument_confidence=argument_confidences(chosen, votes.cast, sampler.reader, mass),
        basis=sampler.basis,
        tree=tree,
    )
    if sampler.contradicted:
        message = "The other samples prefer another action than the streamed text led up to."
        decision.signals.append(Signal(name="contradicted", message=message))
    if sampler.is_guarded(chosen):
        decision.signals += [_confidence(decision, sampler), *_wording(sampler)]
        if chosen.action.tool_calls and of_reply and of_reply >= _NOTABLE_CHANCE_OF_REPLY:
            message = f"Perhaps no tool fits: the model was {of_reply:.0%} likely to reply instead."
            decision.signals.append(Signal(name="no_tool", value=of_reply, message=message))
    elif of_reply and chosen.is_reply and not chosen.problem:
        # A reply that nothing checks is the decision to call no tool, whatever its words are.
        decision.confidence = of_reply
    return decision


def given_decision(given: Proposal, model: str, policy: str) -> Decision:
    """Return the decision for an action that was not sampled, before the gate has seen it."""
    return Decision(
        model=model,
        policy=policy,
        action=given.action,
        candidates=[Candidate(action=given.action, count=1, score=0, problem=given.problem)],
        confidence=None,
        basis="given",
    )


def _confidence(decision: Decision, sampler: Sampler) -> Signal:
    value = decision.confidence
    if value is None:
        acts = sampler.model.capabilities.provider_tools == "write"
        message = _ONLY_ONE_SAMPLE if acts else _NO_EVIDENCE
        return Signal(name="confidence", value=None, message=message)
    arguments = [(p, name) for call in decision.argument_confidence for name, p in call.items()]
    least, name = min(arguments, default=(1.0, ""))
    # An argument is to blame only if it accounts for a fair part of the doubt.
    if 1 - least > (1 - value) / 2 + 1e-9:
        message = f"The least sure argument is {name!r} ({least:.2f})."
        return Signal(name="confidence", value=value, message=message, argument=name)
    message = f"The model takes this action with a probability of about {value:.2f}."
    return Signal(name="confidence", value=value, message=message)


def _wording(sampler: Sampler) -> Iterator[Signal]:
    """Yield a signal for each long argument that would raise the confidence if declared prose."""
    chosen, votes, prose = sampler.chosen, sampler.votes, sampler.reader.prose
    current = confidence(sampler.ranked[0][0], votes, sampler.mass) or 0
    for index, call in enumerate(chosen.action.tool_calls):
        declared = prose.get(call.name, ())
        for name, value in call.arguments.items():
            is_long = isinstance(value, str) and len(value.split()) >= _LONG_ARGUMENT_WORDS
            if not is_long or name in declared:
                continue
            reader = replace(sampler.reader, prose={**prose, call.name: {*declared, name}})
            cast, own = [reader.read(v.sample) for v in votes.cast], reader.read(chosen.sample)
            option = next(option for option in group(cast, [own]) if option.best.key == own.key)
            without = confidence(option, votes._replace(cast=cast), sampler.masses(reader))
            if without and without > current + 1e-9:
                message = (
                    f"The samples word {name!r} differently; if that is free text, "
                    f"set prose={{{call.name!r}: [{name!r}]}}."
                )
                yield Signal(
                    name="wording", value=without, message=message, call=index, argument=name
                )
