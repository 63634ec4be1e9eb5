"""The known goals: assigning requests to them, noticing new ones, and keeping their ids."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from agentguard.analysis.briefs import Brief
from agentguard.analysis.goals.clusters import MOST_FITTED, Labels, centroids, members
from agentguard.analysis.goals.embeddings import Embedder, Vectors
from agentguard.analysis.goals.names import names_for, numbered_if_repeated
from agentguard.messages import Json
from agentguard.store.analyses import UNNAMED
from agentguard.traces.conversation import digest

Grouper = Callable[[Vectors, Sequence[str]], tuple[Labels, list[str] | None]]
"""Takes vectors and their texts. Returns each text's group, from 0, and any names for groups."""

LEAST_NEW_GOAL = 5
_LEAST_FIT = 0.3
_TURNS_AT_ONCE = 20_000


@dataclass
class Goal:
    """One thing that users want, represented by the mean embedding of its requests."""

    id: int
    name: str
    centroid: Vectors
    floor: float
    """A request whose cosine with the centroid is below this is a poor fit."""
    renamed: bool = False
    """A person gave the name, so no analysis changes it."""
    merged_into: int | None = None
    active: bool = True
    """False once a refit no longer finds the goal. Its id and name are kept in case it returns."""
    is_new: bool = False
    topic: str | None = None
    """The name of the broad topic that this goal shares with similar goals."""

    @classmethod
    def from_row(cls, row: Json) -> Goal:
        """Read a row of the store's table of goals."""
        fields = {**row, **row["shape"]}
        del fields["shape"]
        fields["centroid"] = np.frombuffer(base64.b64decode(fields["centroid"]), "<f4")
        return cls(**fields)

    def to_row(self) -> Json:
        """Return what an analysis writes to the store's table of goals."""
        centroid = base64.b64encode(self.centroid.astype("<f4").tobytes()).decode()
        shape = {"centroid": centroid, "floor": self.floor, "active": self.active}
        return {"id": self.id, "name": self.name, "shape": shape}


class Assignment(NamedTuple):
    """For each request: its goal's id, its cosine with that goal, and whether it fits poorly."""

    ids: Labels
    fit: Vectors
    poor: Any


def _least_fit(fits: Vectors) -> float:
    """Return a goal's `floor`, from how well its own requests fit it."""
    middle = float(np.median(fits))
    spread = 1.48 * float(np.median(np.abs(fits - middle)))
    # The last term lowers the floor of a small group, whose few members lie close to the centroid
    # only because it is their own mean.
    return max(_LEAST_FIT, middle - max(3 * spread, 0.2) - 0.4 / len(fits))


@dataclass
class GoalCatalog:
    """Every goal that has been found in a store. A goal keeps its id from run to run."""

    known: list[Goal] = field(default_factory=list)

    @property
    def active(self) -> list[Goal]:
        """The goals that requests can be assigned to."""
        return [goal for goal in self.known if goal.active]

    def assign(self, vectors: Vectors) -> Assignment:
        """Assign each request to the nearest goal or, if that goal was merged, to its successor."""
        goals = self.active
        likeness = vectors @ np.array([goal.centroid for goal in goals]).T
        nearest, fit = likeness.argmax(1), likeness.max(1)
        ids = np.array([goal.merged_into or goal.id for goal in goals])
        return Assignment(
            ids[nearest], fit, fit < np.array([goal.floor for goal in goals])[nearest]
        )

    def update(
        self, vectors: Vectors, texts: Sequence[str], group: Grouper, seed: int, refit: bool
    ) -> None:
        """Add goals for requests that fit no known one or, with `refit`, find all goals afresh."""
        places = {text: at for at, text in enumerate(texts)}
        had_goals = bool(self.active)
        self._regroup(vectors, texts, places, group, seed, refit)
        # Give a goal of its own to any poorly fitting text that many users send word for word.
        # Grouping sees each distinct text only once, so it misses such texts.
        poor, counts = self.assign(vectors).poor, Counter(texts)
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            at = places[text]
            if counts[text] < max(LEAST_NEW_GOAL, len(texts) / 200):
                break
            if poor[at] and self.assign(vectors[[at]]).poor[0]:
                (goal,) = _goals_of(vectors[[at]], [text], np.zeros(1, np.intp), None)
                goal.floor = 0.7
                self._add(goal, is_new=had_goals)

    def _regroup(
        self,
        vectors: Vectors,
        texts: Sequence[str],
        places: Mapping[str, int],
        group: Grouper,
        seed: int,
        refit: bool,
    ) -> None:
        order = [places[text] for text in sorted(places, key=lambda text: digest([seed, text]))]
        poor = self.assign(vectors).poor if self.active else np.ones(len(texts), bool)
        if not refit and poor.sum() < LEAST_NEW_GOAL:
            return
        misfits = [] if refit else [at for at in order if poor[at]][: MOST_FITTED // 2]
        sample = np.array(list(dict.fromkeys(misfits + order))[:MOST_FITTED])
        chosen = [texts[at] for at in sample]
        labels, names = group(vectors[sample], chosen)
        found = _goals_of(vectors[sample], chosen, labels, names)
        if refit:
            self._replace(found, vectors[sample], labels)
            return
        label_of = dict(zip(chosen, labels, strict=True))
        every = np.array([label_of.get(text, -1) for text in texts])
        for label, goal in enumerate(found):
            is_misfit = poor[every == label]
            if (
                is_misfit.sum() >= LEAST_NEW_GOAL
                and is_misfit.mean() > 0.6
                and goal.floor > _LEAST_FIT
            ):
                self._add(goal, is_new=True)

    def _add(self, goal: Goal, is_new: bool) -> None:
        goal.id, goal.is_new = 1 + max((known.id for known in self.known), default=0), is_new
        self.known.append(goal)

    def _replace(self, found: list[Goal], vectors: Vectors, labels: Labels) -> None:
        """Make the found goals the active ones. Each takes the id of the old one it matches."""
        old, matches = list(self.known), {}
        is_misfit = self.assign(vectors).poor if self.active else np.zeros(len(labels), bool)
        if old:
            likeness = vectors @ np.array([goal.centroid for goal in old]).T
            fits = likeness.max(1) >= np.array([goal.floor for goal in old])[likeness.argmax(1)]
            shared = np.zeros((len(found), len(old)))
            np.add.at(shared, (labels[fits], likeness.argmax(1)[fits]), 1)
            pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
            matches = {
                new: old[at] for new, at in pairs if shared[new, at] > (labels == new).sum() / 3
            }
        for goal in old:
            goal.active = False
        for label in np.argsort(-np.bincount(labels), kind="stable"):
            if label in matches:
                goal, fresh = matches[label], found[label]
                goal.centroid, goal.floor, goal.active = fresh.centroid, fresh.floor, True
                goal.name = goal.name if goal.renamed else fresh.name
            else:
                self._add(found[label], is_new=bool(is_misfit[labels == label].mean() > 0.6))

    def name_unnamed(self, assigned: Assignment, requests: Sequence[str]) -> None:
        """Give a name to each unnamed goal that has conversations again.

        A goal loses its name when the last of its conversations is deleted.
        """
        groups: dict[int, list[str]] = {}
        for at in np.argsort(-assigned.fit.round(3), kind="stable"):
            groups.setdefault(assigned.ids[at], []).append(requests[at])
        if unnamed := [goal for goal in self.known if goal.name == UNNAMED and goal.id in groups]:
            names = dict(
                zip(groups, numbered_if_repeated(names_for(list(groups.values()))), strict=True)
            )
            for goal in unnamed:
                goal.name = names[goal.id]

    def second_goals(
        self, briefs: Sequence[Brief], first: Labels, embed: Embedder
    ) -> dict[int, int]:
        """Find the conversations in which a later turn has another goal than `first` gives.

        The result has that goal's id by the conversation's index. Embedding every turn would be
        slow, so only the turns whose words match another goal better than their own are embedded.
        """
        ids, labels = np.unique(first, return_inverse=True)
        owners = np.array([at for at, brief in enumerate(briefs) for _ in brief.turns], np.intp)
        if len(ids) < 2 or not len(owners):
            return {}
        turns = [turn for brief in briefs for turn in brief.turns]
        counter = HashingVectorizer(
            n_features=1 << 16, alternate_sign=False, binary=True, stop_words="english"
        )
        profiles = members(labels) @ counter.transform(brief.request for brief in briefs)
        weights = TfidfTransformer().fit(profiles)
        profiles = weights.transform(profiles).T.tocsr()
        best, lead = np.zeros(len(turns), np.intp), np.zeros(len(turns))
        for start in range(0, len(turns), _TURNS_AT_ONCE):
            part = slice(start, start + _TURNS_AT_ONCE)
            scores = (counter.transform(turns[part]) @ profiles).toarray()
            best[part] = scores.argmax(1)
            lead[part] = scores.max(1) - scores[np.arange(len(scores)), labels[owners[part]]]
        picked = [at for at in np.flatnonzero(lead > 0.25) if len(turns[at].split()) > 3]
        if not picked:
            return {}
        texts = [turns[at] for at in picked]
        sources = {turns[at]: briefs[owners[at]].id for at in picked}
        assigned = self.assign(embed(texts, sources))
        agreed = zip(picked, assigned.ids, assigned.fit, strict=True)
        return {
            int(owners[at]): int(id) for at, id, fit in agreed if id == ids[best[at]] and fit > 0.55
        }


def _goals_of(
    vectors: Vectors, texts: Sequence[str], labels: Labels, names: list[str] | None
) -> list[Goal]:
    centres = centroids(vectors, labels)
    fits = np.einsum("ij,ij->i", vectors, centres[labels])
    order = np.argsort(-fits, kind="stable")
    groups = [order[labels[order] == label] for label in range(len(centres))]
    names = names or names_for([[texts[at] for at in group] for group in groups])
    return [
        Goal(0, name, centre, _least_fit(fits[group]))
        for name, centre, group in zip(numbered_if_repeated(names), centres, groups, strict=True)
    ]
