"""`agentguard doctor`."""

from typing import TYPE_CHECKING, Annotated

import typer

import agentguard
from agentguard._internal.terminal import printable
from agentguard.cli import options

if TYPE_CHECKING:
    from agentguard.conformance import Check

_LABELS = {
    "n": "several samples in one request",
    "logprobs_on_text": "log-probabilities on text",
    "logprobs_on_tool_calls": "log-probabilities on tool calls",
    "logprobs_before_temperature": "log-probabilities before temperature",
    "prefill": "continuing a begun reply",
    "scoring": "scoring given candidates",
    "scorer": "the scorer",
}
_ANSWERS = {True: "yes", False: "no", None: "unknown"}


def doctor(
    model: options.Model,
    base_url: options.BaseUrl = None,
    scorer: options.Scorer = None,
    scorer_url: options.ScorerUrl = None,
    conformance: Annotated[
        bool,
        typer.Option(
            "--conformance",
            help="Check that the endpoint accepts each verdict. The report is safe to share.",
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Test what a model's server can do, and say where confidence will come from."""
    from agentguard.conformance import check_conformance
    from agentguard.doctor import probe

    guard = agentguard.Guard(model, base_url=base_url, scorer=scorer, scorer_url=scorer_url)
    assert guard.backend
    if conformance:
        found = check_conformance(guard.backend)
        if as_json:
            print(found.model_dump_json())
        else:
            about = [(name, getattr(found, name)) for name in ("agentguard", "provider", "format")]
            _print_rows(about + [(name, _answer(check)) for name, check in found.checks.items()])
        raise typer.Exit(0 if found.passed else 1)
    report = probe(guard.backend, guard.scoring_backend)
    if as_json:
        print(report.model_dump_json())
        return
    rows = [
        ("model", report.model),
        *((_LABELS[name], _answer(check)) for name, check in report.checks.items()),
        ("basis for text", report.basis_for_text),
        ("basis for tool calls", report.basis_for_tool_calls),
        ("response tree", report.tree),
    ]
    _print_rows(rows)
    if report.advice:
        print(f"\n{printable(report.advice)}")


def _answer(check: "Check") -> str:
    return f"{_ANSWERS[check.works]:<9}{check.detail}"


def _print_rows(rows: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows) + 2
    for label, value in rows:
        print(printable(f"{label:<{width}}{value}".rstrip()))
