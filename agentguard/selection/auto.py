"""The default policy, `auto`: which actions compete, how they rank, and when to stop drawing.

This policy never reads the confidence threshold. If it did, calibrating a new threshold would
change the very scores that the calibration was based on.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence

from agentguard.selection.mass import masses
from agentguard.selection.policy import Policy, has_probabilities, soft_score, vote_share
from agentguard.selection.proposals import Option, Proposal, group

_WEIGHT_OF_MASS = 0.05
_ENOUGH_ALONE = 0.5
_ENOUGH_TOGETHER = 0.3


def options_with_tree(
    proposals: Sequence[Proposal],
    paths: Sequence[Proposal],
    mass: Mapping[Hashable, float] | None,
    failed: Collection[Hashable],
) -> list[Option]:
    """Return the sampled actions, together with the response tree's other calls to the same tools.

    Args:
        proposals: The samples.
        paths: The response tree's finished paths.
        mass: Each action's summed probability, if the model gives log-probabilities.
        failed: The keys of the actions that have just failed in this conversation.
    """
    actions = [proposal for proposal in proposals if not proposal.is_reply]
    mass = None if any(proposal.after_thought for proposal in actions) else mass
    # Take only calls from the tree. It holds only short replies, since long ones fall below alpha.
    kinds = {proposal.kind for proposal in actions}
    found = [
        path
        for path in (() if mass is None else paths)
        if path.layout and not (path.problem or path.after_thought) and path.kind in kinds
    ]
    for path in found:
        path.probabilities = path.probabilities or path.own_probabilities()
    options = group(proposals, found)
    for option in options:
        option.mass = None if mass is None else mass.get(option.best.key, 0)
        option.just_failed = len(options) > 1 and option.best.key in failed
    return options


def samples_wanted(proposals: Sequence[Proposal], min_votes: int, has_logprobs: bool) -> int | None:
    """Return how many more samples a guarded action needs from a hosted model.

    None means all that are left of k, which is the answer as soon as two samples disagree.
    """
    if has_logprobs and _has_seen_the_likely(proposals):
        return 0
    first, *others = group(proposals)
    if others:
        return None
    return max(0 if first.valid else 1, min_votes - len(proposals))


def _has_seen_the_likely(proposals: Sequence[Proposal]) -> bool:
    """Whether the samples were so likely that further ones would seldom change the choice."""
    if any(proposal.goes_by_votes for proposal in proposals):
        return False
    # Distrust probabilities that list no alternative tokens: the server may have made them up.
    if not any(len(token.top) > 1 for token in proposals[0].path):
        return False
    mass, enough = masses(proposals), _ENOUGH_ALONE if len(proposals) == 1 else _ENOUGH_TOGETHER
    return sum(mass.get(proposal.key, 0) for proposal in proposals) > enough


def _fluent_and_likely(option: Option, options: Sequence[Option]) -> float:
    """Score by Soft-SC, and weigh in the action's probability so that padded calls do not win."""
    votes = vote_share(option, options)
    if not has_probabilities(options):
        return votes
    soft = soft_score("mean", option, options)
    if option.action.source:
        # Prefer mass to the mean: extracted text has no markup, so its length would skew the mean.
        return soft * votes if option.mass is None else option.mass
    # Weigh a reply by its votes, because its mass shrinks as the reply gets longer.
    weight = votes if option.mass is None or option.best.is_reply else option.mass
    return soft * math.pow(weight, _WEIGHT_OF_MASS)


def _valid_then_heaviest_kind(options: Sequence[Option]) -> list[tuple[float, ...]]:
    """Rank valid actions first, then the tool (or replying) that most samples chose.

    After that, an action that has just failed comes last. Replies that were grouped by their
    meaning rank by their votes.
    """
    # A reply that was cut off still counts for replying. An invalid call counts for nothing.
    kinds: list[Hashable] = [(o.valid or o.best.is_reply, o.best.kind) for o in options]
    weights = dict.fromkeys(kinds, 0)
    for kind, option in zip(kinds, options, strict=True):
        weights[kind] += option.count
    by_votes = any(o.best.is_reply and o.best.goes_by_votes for o in options)
    # Only a sampled action, not one found only in the tree, gains rank over a failed action,
    # because the failure is just a guess from the wording of the tool's result.
    any_failed = any(o.just_failed for o in options)
    return [
        (
            o.valid,
            weights[kind],
            any_failed and o.count > 0 and not o.just_failed,
            o.count * (by_votes and o.best.is_reply),
        )
        for kind, o in zip(kinds, options, strict=True)
    ]


AUTO = Policy(
    "auto", _fluent_and_likely, tiers=_valid_then_heaviest_kind, frugal=True, reads_tree=True
)
