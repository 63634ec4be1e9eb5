"""`agentguard calibrate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import agentguard
from agentguard.cli import options
from agentguard.errors import InputError, needs_extra

if TYPE_CHECKING:
    from agentguard.risk.calibration import Calibration


def calibrate(
    risk: Annotated[
        str, Option(help="The share of unreviewed writes that may be wrong, as 0.05 or 5%.")
    ],
    files: Annotated[
        list[Path] | None, Argument(help="Labelled decisions. Without any, the store's audits.")
    ] = None,
    store: options.Store = None,
    agent: options.Agent = None,
    certainty: Annotated[float, Option(help="How likely the promise is to hold.")] = 0.9,
    risk_model: Annotated[
        bool, Option(help="Try a risk model, and use it if it does better than the confidence.")
    ] = True,
    out: Annotated[Path, Option(help="The file for Guard(calibration=...).")] = Path(
        "calibration.json"
    ),
    plot: Annotated[Path | None, Option(help="Draw risk against coverage to this image.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find the escalation threshold for a chosen error rate."""
    from agentguard.reviews.labels import labels_held_back, read_share
    from agentguard.store.calibrations import save_calibration

    try:
        share = read_share(risk)
    except ValueError:
        raise InputError(f"--risk {risk} is not a number: write 0.05 or 5%.") from None
    opened = options.existing_store(store, None if files else agent) if store or not files else None
    calibration = agentguard.calibrate(
        files or opened or [], share, certainty, agent=agent, risk_model=risk_model
    )
    calibration.save(out)
    if opened:
        save_calibration(opened, calibration)
    if opened and not files and (held_back := labels_held_back(opened, agent)):
        print(held_back, file=sys.stderr)
    print(calibration.model_dump_json() if as_json else f"{calibration}\n\nSaved to {out}.")
    if plot:
        _draw(calibration, plot)


def _draw(calibration: "Calibration", path: Path) -> None:
    with needs_extra("analysis", "A plot"):
        from matplotlib.figure import Figure

    points = [
        (100 * p.coverage, 100 * p.error_rate)
        for p in calibration.curve
        if p.error_rate is not None
    ]
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*points, strict=True), label="observed")
    axes.axhline(100 * calibration.risk, color="grey", linestyle="--", label="promised")
    chosen = calibration.chosen
    axes.plot(100 * chosen.coverage, 100 * (chosen.error_rate or 0), "o", label="chosen")
    axes.set(xlabel="writes that run unasked, %", ylabel="wrong among them, %")
    axes.legend()
    figure.savefig(path, dpi=150)
