"""Choosing among whole rollouts, as the Soft-SC paper does on WebShop."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from agentguard import Action, Decision, Guard, Policy
from agentguard._internal.flow import run
from agentguard.models import Prompt, Sample
from agentguard.selection import Proposal, group
from agentguard.selection.policy import AGGREGATES
from agentguard.uncertainty.confidence import shrunk_share
from agentguard_envs.base import Observation, TextEnv
from agentguard_envs.bench.episodes import Row, play


def roll_out(env: TextEnv, task: str, guard: Guard) -> dict[str, Any]:
    """Play one episode with one sample a step, keeping each action's token probabilities."""
    actions = []

    def agent(observation: Observation) -> Decision:
        prompt = Prompt.checked(observation["messages"], observation["tools"])
        decision, (sample, *_), *_ = run(guard.step(prompt))
        if not decision.candidates[0].problem and not decision.action.text.startswith("think["):
            actions.append(guard.reader(prompt).read(sample).own_probabilities())
        return decision

    row = play(env, task, agent)
    return {
        "row": row,
        "actions": list(filter(None, actions)),
        "outcome": env.notes().get("outcome"),
    }


def choose(policy: Policy, rollouts: Iterable[dict[str, Any]]) -> Row:
    """Let a policy choose among episodes, which vote by their outcome, such as a product bought.

    Episodes with no outcome do not vote. If none has one, the first episode is chosen.
    """
    taken: list[Proposal] = []
    rows: list[Row] = []
    for rollout in rollouts:
        rows.append(rollout["row"])
        if rollout["outcome"] is not None:
            sample = Sample("", native=rollout)
            chances = _chances(policy, rollout["actions"])
            taken.append(Proposal(sample, Action(), rollout["outcome"], probabilities=chances))
            if policy.enough and policy.enough(group(taken)):
                break
    best = policy.rank(group(taken))[0][0] if taken else None
    row: Row = _best_of(policy, best)["row"] if best else rows[0]
    return {
        **row,
        "confidence": shrunk_share(best.count if best else 0, len(rows)),
        "samples": len(rows),
        "tokens": sum(other["tokens"] for other in rows),
        "seconds": sum(other["seconds"] for other in rows),
    }


def _chances(policy: Policy, actions: list[list[float]]) -> list[float]:
    """Return one number for each action, from which the policy computes the paper's score."""
    if policy.name.startswith("adaptive-soft-sc"):
        return [fmean(map(min, actions))] if actions else []
    aggregate = AGGREGATES.get(policy.name.rpartition("-")[2], AGGREGATES["mean"])
    return list(map(aggregate, actions))


def _best_of(policy: Policy, option: Any) -> dict[str, Any]:
    """Return the policy's best episode among those with the same outcome.

    Such episodes can still differ, as when they buy one product with different options.
    """
    singles = [group([proposal])[0] for proposal in option.proposals]
    rollout: dict[str, Any] = policy.rank(singles)[0][0].best.sample.native
    return rollout
