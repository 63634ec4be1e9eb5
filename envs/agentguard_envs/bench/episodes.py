"""Playing one episode."""

from __future__ import annotations

import time
from typing import Any, NotRequired, TypedDict

from agentguard import Decision
from agentguard.risk.calibration import Label
from agentguard.selection.reader import CUT_OFF
from agentguard_envs.base import Agent, TextEnv


class Row(TypedDict):
    """How one policy or agent did on one task."""

    task: str
    reward: float
    confidence: float | None
    samples: float
    tokens: float
    seconds: float
    notes: dict[str, Any]
    basis: str | None
    cut_off: NotRequired[bool]
    """Whether a limit on tokens or time cut off one of the chosen actions."""
    label: NotRequired[Label | None]
    """A label for calibration. Only a single-turn task's reward says if one action was right."""


def is_cut_off(decision: Decision) -> bool:
    """Whether the chosen action was cut off before its end."""
    return decision.candidates[0].problem == CUT_OFF


def play(env: TextEnv, task: str, agent: Agent) -> Row:
    """Let an agent do one task. An action runs even if the guard would have paused it.

    The episode's confidence is the lowest of its steps.
    """
    observation, notes = env.reset(options={"task": task})
    decisions, seconds, over = [], 0.0, False
    while not over:
        started = time.monotonic()
        answer = agent(observation)
        seconds += time.monotonic() - started
        if isinstance(answer, Decision):
            decisions.append(answer)
            answer = answer.action
        observation, reward, terminated, truncated, _ = env.step(answer)
        over = terminated or truncated
    known = [decision.confidence for decision in decisions if decision.confidence is not None]
    return Row(
        task=task,
        reward=reward,
        confidence=min(known) if known and len(known) == len(decisions) else None,
        samples=sum(c.count for d in decisions for c in d.candidates) / (len(decisions) or 1),
        tokens=sum(decision.usage.tokens for decision in decisions),
        seconds=seconds,
        notes=notes,
        basis=decisions[-1].basis if decisions else None,
        cut_off=any(map(is_cut_off, decisions)),
    )
