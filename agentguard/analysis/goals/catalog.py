"""The known goals: assigning requests to them, noticing new ones, and keeping their ids."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax
from sklearn.preprocessing import normalize

from agentguard.analysis.goals.clusters import MOST_FITTED
from agentguard.analysis.goals.embeddings import Vectors
from agentguard.analysis.goals.features import Labels, RequestFeatures, centroids, members
from agentguard.messages import Json
from agentguard.store.analyses import NO_REQUEST, UNNAMED
from agentguard.traces.conversation import digest

Grouper = Callable[[RequestFeatures], tuple[Labels, list[str] | None]]
"""Takes distinct requests. Returns each one's group, from 0, and any names for the groups."""

LEAST_NEW_GOAL = 5
_LEAST_FIT = 0.3
_TOOL_WEIGHT = 0.3
_SHARPENING_ROUNDS = 30
_TEMPERATURE = 0.04


@dataclass
class Goal:
    """One thing that users want, represented by a typical embedding and its usual tools."""

    id: int
    name: str
    centroid: Vectors
    floor: float
    """A request whose cosine with the centroid is below this is a poor fit."""
    tools: dict[str, float] = field(default_factory=dict)
    """The share of the goal's conversations that use each tool, and each argument of a tool."""
    topic: str | None = None
    """The name of the broad topic that this goal shares with similar goals."""
    renamed: bool = False
    """A person gave the name, so no analysis changes it."""
    merged_into: int | None = None
    active: bool = True
    """False once a refit no longer finds the goal. Its id is kept in case it returns."""
    is_new: bool = False
    version: int = 2
    """The format of the stored goal. Version 1 embedded requests with their values and names."""

    @classmethod
    def from_row(cls, row: Json) -> Goal:
        """Read a row of the store's table of goals."""
        fields = {"version": 1, **row, **row["shape"]}
        del fields["shape"]
        fields["centroid"] = np.frombuffer(base64.b64decode(fields["centroid"]), "<f4")
        return cls(**fields)

    def to_row(self) -> Json:
        """Return what an analysis writes to the store's table of goals."""
        shape = {n: getattr(self, n) for n in ("version", "floor", "active", "tools", "topic")}
        shape["centroid"] = base64.b64encode(self.centroid.astype("<f4").tobytes()).decode()
        return {"id": self.id, "name": self.name, "shape": shape}


class Assignment(NamedTuple):
    """For each request: its goal's id, its cosine with that goal, and whether it fits poorly."""

    ids: Labels
    fit: Vectors
    poor: Any


@dataclass
class GoalCatalog:
    """Every goal that has been found in a store. A goal keeps its id from run to run."""

    known: list[Goal] = field(default_factory=list)
    held: dict[str, int] = field(default_factory=dict)
    """The goal of each conversation that was in a goal which a person has renamed or merged."""

    @property
    def active(self) -> list[Goal]:
        """The goals that requests can be assigned to."""
        return [goal for goal in self.known if goal.active]

    def assign(self, requests: RequestFeatures) -> Assignment:
        """Assign each request to the nearest goal or, if that goal was merged, to its successor."""
        is_empty = np.array([not text for text in requests.texts])
        if not (goals := self.active):
            fit = is_empty.astype(np.float32)
            return Assignment(np.full(len(requests), NO_REQUEST), fit, ~is_empty)
        nearest, fit, poor = _nearest(goals, requests)
        ids = np.array([goal.merged_into or goal.id for goal in goals])[nearest]
        ids[is_empty], fit[is_empty], poor[is_empty] = NO_REQUEST, 1, False
        return Assignment(ids, fit, poor)

    def update(self, requests: RequestFeatures, group: Grouper, seed: int, refit: bool) -> None:
        """Add goals for requests that fit no known one or, with `refit`, find all goals afresh."""
        places = {text: at for at, text in enumerate(requests.texts) if text}
        order = [places[text] for text in sorted(places, key=lambda text: digest([seed, text]))]
        had_goals = bool(self.active)
        if order and (refit or not had_goals):
            self._refit(requests.sample(order[:MOST_FITTED]), group)
        elif order:
            self._add_new(requests, order, group)
        # Give a goal of its own to any poorly fitting text that many users send word for word.
        # Grouping sees each distinct text only once, so it misses such texts.
        poor, counts = self.assign(requests).poor, Counter(filter(None, requests.texts))
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            at = places[text]
            if counts[text] < max(LEAST_NEW_GOAL, len(requests) / 200):
                break
            if poor[at] and self.assign(requests[[at]]).poor[0]:
                (goal,) = _goals_of(requests.sample([at]), np.zeros(1, np.intp), None)
                goal.floor = 0.7
                self._add(goal, is_new=had_goals)
        if len(counts) < len(set(requests.texts)) and all(g.id != NO_REQUEST for g in self.known):
            nowhere = np.zeros_like(requests.vectors[0])
            self.known.append(Goal(NO_REQUEST, UNNAMED, nowhere, 1, active=False))

    def _add_new(self, requests: RequestFeatures, order: list[int], group: Grouper) -> None:
        """Group the poor fits among other requests, and add the groups that are mostly theirs."""
        poor = self.assign(requests).poor
        if poor.sum() < LEAST_NEW_GOAL:
            return
        misfits = [at for at in order if poor[at]][: MOST_FITTED // 2]
        sample = requests.sample(list(dict.fromkeys(misfits + order))[:MOST_FITTED])
        labels, names = group(sample)
        label_of = dict(zip(sample.texts, labels, strict=True))
        every = np.array([label_of.get(text, -1) for text in requests.texts])
        for label, goal in enumerate(_goals_of(sample, labels, names)):
            is_misfit = poor[every == label]
            is_novel = is_misfit.sum() >= LEAST_NEW_GOAL and is_misfit.mean() > 0.6
            if is_novel and goal.floor > _LEAST_FIT:
                self._add(goal, is_new=True)

    def _add(self, goal: Goal, is_new: bool) -> None:
        goal.id, goal.is_new = 1 + max((known.id for known in self.known), default=0), is_new
        self.known.append(goal)

    def _refit(self, sample: RequestFeatures, group: Grouper) -> None:
        """Find the goals afresh. Each takes the id of the old goal whose requests it has.

        Goals that a person has renamed or merged keep the requests that fit them.
        """
        old = [goal for goal in self.known if goal.id != NO_REQUEST]
        targets = {goal.merged_into for goal in old}
        kept = [at for at, g in enumerate(old) if g.renamed or g.merged_into or g.id in targets]
        before = np.full(len(sample), -1)  # Each request's place in `old`, or -1 if it fits none.
        if old:
            nearest, _, poor = _nearest(old, sample)
            before[~poor] = nearest[~poor]
        is_novel = self.assign(sample).poor & bool(old)
        groups, names = group(sample)
        # From here on, the labels below len(old) are those of kept goals.
        labels, is_kept = groups + len(old), np.isin(before, kept)
        for label in np.unique(groups):
            if is_kept[inside := groups == label].mean() > 0.5:
                labels[inside] = np.bincount(before[inside & is_kept]).argmax()
        labels[is_kept] = before[is_kept]
        used, labels = np.unique(labels, return_inverse=True)
        found = _goals_of(sample, labels, names and [([""] * len(old) + names)[u] for u in used])
        matches = {new: at for new, at in enumerate(used) if at < len(old)}
        shared = np.zeros((len(found), len(old) + 1))
        np.add.at(shared, (labels, before), ~is_kept & (before >= 0))
        for new, at in np.transpose(linear_sum_assignment(shared, maximize=True)).tolist():
            if shared[new, at] > (labels == new).sum() / 3:
                matches.setdefault(new, at)
        for at, goal in enumerate(old):
            goal.active, goal.version, goal.topic = at in kept, Goal.version, None
        for label in np.argsort(-np.bincount(labels), kind="stable").tolist():
            fresh = found[label]
            if label not in matches:
                self._add(fresh, is_new=bool(is_novel[labels == label].mean() > 0.6))
                continue
            goal = old[matches[label]]
            goal.centroid, goal.floor, goal.tools = fresh.centroid, fresh.floor, fresh.tools
            goal.name, goal.active = goal.name if goal.active else fresh.name, True


def _nearest(goals: list[Goal], requests: RequestFeatures) -> tuple[Labels, Vectors, Any]:
    """Return each request's nearest goal by words and tools, its cosine, and if that is poor."""
    likeness = requests.vectors @ np.array([goal.centroid for goal in goals]).T
    by_tools = _TOOL_WEIGHT * requests.tool_likeness([goal.tools for goal in goals])
    nearest = (likeness + by_tools).argmax(1)
    fit = likeness[np.arange(len(requests)), nearest]
    return nearest, fit, fit < np.array([goal.floor for goal in goals])[nearest]


def _goals_of(requests: RequestFeatures, labels: Labels, names: list[str] | None) -> list[Goal]:
    """Return a goal for each group, such that `_nearest` gives nearly the same groups back."""
    vectors, tools = requests.vectors, requests.usual_tools(labels)
    centres, wanted = centroids(vectors, labels), members(labels).toarray()
    by_tools = _TOOL_WEIGHT * requests.tool_likeness(tools)
    # A group is seldom a ball around its mean. Move each centroid towards the members that another
    # goal would take, and away from the outsiders that it would take.
    for _ in range(_SHARPENING_ROUNDS):
        taken = softmax((vectors @ centres.T + by_tools) / _TEMPERATURE, axis=1).T
        centres = normalize(centres + (wanted - taken) @ vectors / (2 * wanted.sum(1)[:, None]))
    fits = np.einsum("ij,ij->i", vectors, centres[labels])
    return [
        Goal(0, names[at] if names else UNNAMED, centre, _least_fit(fits[labels == at]), tools[at])
        for at, centre in enumerate(centres)
    ]


def _least_fit(fits: Vectors) -> float:
    """Return a goal's `floor`, from how well its own requests fit it."""
    middle = float(np.median(fits))
    spread = 1.48 * float(np.median(np.abs(fits - middle)))
    # The last term lowers the floor of a small group, whose few members lie close to the centroid
    # only because it is their own mean.
    return max(_LEAST_FIT, middle - max(3 * spread, 0.2) - 0.4 / len(fits))
