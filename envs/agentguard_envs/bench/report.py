"""Success rates with their intervals, and how well confidence tells success from failure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import Field
from scipy import stats

from agentguard._internal.terminal import aligned, printable
from agentguard.messages import Record
from agentguard.risk.calibration import Label
from agentguard_envs.bench.episodes import Row

_BINS = 10


class Score(Record):
    """How one policy or agent did over all tasks. Samples, tokens and seconds are means."""

    success: float
    interval: tuple[float, float]
    """The 95% interval (Wilson's) of `success`."""
    n: int
    reward: float
    difference: float
    """`success` minus that of the first policy or agent, on the same tasks."""
    difference_interval: tuple[float, float]
    samples: float
    tokens: float
    seconds: float
    auroc: float | None
    ece: float | None
    cut_off: int
    """On how many tasks the limit on tokens or time cut off a chosen action."""
    bases: list[str]
    by_k: dict[int, float]
    by_group: dict[str, float]
    success_without_trivial: float | None
    labels: list[Label] = Field(default=[], exclude=True, repr=False)
    """Labels to pass to `calibrate`. Only single-turn tasks give them."""


class Report(Record):
    """The result of `benchmark`, with a score for each policy or agent. Print it for a table."""

    environment: str
    source: str
    split: str
    model: str | None
    k: int
    scorer: str | None
    black_box: bool
    pooled: bool
    """Whether one pool served every policy, so that `seconds` is the time to draw that pool."""
    trivial_tasks: list[str]
    """Tasks that doing nothing passes."""
    missing_programs: dict[str, list[str]] = {}
    """The tasks that were left out, each with the programs that its reference command lacks."""
    results: dict[str, Score]
    best: dict[str, str] = {}
    """After tuning, each policy's best variant."""

    def __str__(self) -> str:
        def maybe(value: float | None) -> str:
            return "-" if value is None else f"{value:.2f}"

        first = next(iter(self.results))
        header = [
            "",
            "n",
            "success % (95%)",
            f"points over {first}",
            "samples",
            "tokens",
            "seconds",
            "AUROC",
            "ECE",
        ]
        rows = [
            [
                name,
                str(s.n),
                "{:.1f} ({:.1f} to {:.1f})".format(*(100 * x for x in (s.success, *s.interval))),
                "{:+.1f} ({:+.1f} to {:+.1f})".format(
                    *(100 * x for x in (s.difference, *s.difference_interval))
                )
                * (name != first),
                f"{s.samples:.1f}",
                f"{s.tokens:.0f}",
                f"{s.seconds:.1f}",
                maybe(s.auroc),
                maybe(s.ece),
            ]
            for name, s in self.results.items()
        ]
        title = f"{self.environment}, {self.split} split, {self.model or 'own agents'}, k={self.k}"
        lines = [title, f"tasks: {self.source}", "", *aligned([header, *rows]).split("\n")]
        scores = self.results.values()
        by_k = {f"k={k}": [s.by_k.get(k) for s in scores] for k in self.results[first].by_k}
        by_group = {g: [s.by_group[g] for s in scores] for g in self.results[first].by_group}
        if parts := by_group | (by_k if len(by_k) > 1 else {}):
            rows = [
                [part, *("-" if share is None else f"{100 * share:.1f}" for share in shares)]
                for part, shares in parts.items()
            ]
            lines += ["", *aligned([["success % on", *self.results], *rows]).split("\n")]
        if self.pooled and self.model:
            lines += ["", "All policies share one pool of samples. Seconds are for drawing it."]
        if self.scorer:
            lines.append(f"The scorer is {self.scorer}.")
        elif any("votes" in score.bases for score in self.results.values()):
            lines.append("Where there were no log-probabilities, the soft policies voted.")
        if cut_off := max(score.cut_off for score in self.results.values()):
            lines.append(f"Tasks with an answer that was cut off: {cut_off}. See --max-tokens.")
        if self.trivial_tasks:
            lines.append(f"Doing nothing passes {len(self.trivial_tasks)} of these tasks.")
        if lacking := self.missing_programs:
            lines.append(
                f"Tasks left out: {len(lacking)}, since their reference commands need "
                f"{', '.join(sorted(set(chain(*lacking.values()))))}. "
                "Install what is missing, and run this again to score them."
            )
        if self.best:
            lines.append("Best: " + " ".join(f"--policy {name}" for name in self.best.values()))
            lines.append("Among variants with equal success, the best draws the fewest samples.")
        return "\n".join(map(printable, lines))

    def plot(self, path: Path | str) -> None:
        """Draw success against k to an image file."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        for name, score in self.results.items():
            axes.plot(
                list(score.by_k),
                [100 * s for s in score.by_k.values()],
                "o-",
                label=name,
                alpha=0.8,
            )
        n = next(iter(self.results.values())).n
        ticks = sorted({k for score in self.results.values() for k in score.by_k})
        axes.set(xlabel="k", ylabel="success, %", xticks=ticks, title=f"{self.environment}, n={n}")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], 0))
        axes.legend()
        figure.savefig(path, dpi=150)


def summarise(rows: Mapping[tuple[str, int], list[Row]], k: int, **about: Any) -> Report:
    """Build a report from the rows of each (name, k). `k` is the one that the table shows."""
    final = {name: found for (name, size), found in rows.items() if size == k}
    first = next(iter(final.values()))
    results = {}
    for name, found in final.items():
        wins = _wins(found)
        gaps = wins - _wins(first)
        groups: dict[str, list[Row]] = {}
        for row in found:
            if "group" in row["notes"]:
                groups.setdefault(row["notes"]["group"], []).append(row)
        earned = [row for row in found if not row["notes"].get("trivial")]
        # Skip AUROC and ECE if any row lacks a confidence, since the rest would be a biased sample.
        judged = [] if any(row["confidence"] is None for row in found) else found
        confidences = np.array([row["confidence"] for row in judged], dtype=float)
        results[name] = Score(
            success=wins.mean(),
            interval=stats.binomtest(int(wins.sum()), len(wins)).proportion_ci(method="wilson"),
            n=len(wins),
            reward=fmean(row["reward"] for row in found),
            difference=gaps.mean(),
            difference_interval=paired_interval(gaps),
            samples=fmean(row["samples"] for row in found),
            tokens=fmean(row["tokens"] for row in found),
            seconds=fmean(row["seconds"] for row in found),
            auroc=auroc(confidences, _wins(judged)),
            ece=ece(confidences, _wins(judged)),
            labels=[label for row in found if (label := row.get("label"))],
            cut_off=sum(row.get("cut_off", False) for row in found),
            bases=sorted({row["basis"] for row in found if row["basis"]}),
            by_k={size: _wins(r).mean() for (other, size), r in rows.items() if other == name},
            by_group={group: _wins(groups[group]).mean() for group in sorted(groups)},
            success_without_trivial=_wins(earned).mean() if earned else None,
        )
    trivial = [row["task"] for row in first if row["notes"].get("trivial")]
    return Report(k=k, results=results, trivial_tasks=trivial, **about)


def _wins(rows: Sequence[Row]) -> Any:
    return np.array([row["reward"] >= 1 for row in rows], dtype=float)


def paired_interval(gaps: Any) -> tuple[float, float]:
    """Return a 95% interval for a difference in success, from each task's gap of -1, 0 or 1.

    This is Bonett and Price's interval, which does not shrink to nothing when every gap is 0.
    """
    n = len(gaps) + 2
    better, worse = ((gaps > 0).sum() + 1) / n, ((gaps < 0).sum() + 1) / n
    margin = 1.96 * np.sqrt((better + worse - (better - worse) ** 2) / n)
    return max(-1, better - worse - margin), min(1, better - worse + margin)


def auroc(confidences: Any, wins: Any) -> float | None:
    """Return the chance that a success has a higher confidence than a failure, if both occur."""
    right, wrong = confidences[wins == 1], confidences[wins == 0]
    if not len(right) or not len(wrong):
        return None
    return float(stats.mannwhitneyu(right, wrong).statistic) / len(right) / len(wrong)


def ece(confidences: Any, wins: Any) -> float | None:
    """Return the expected calibration error, over ten equal bins of confidence."""
    if not len(wins):
        return None
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - wins)).sum() / len(wins))
