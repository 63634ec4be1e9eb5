"""`agentguard doctor`."""

import agentguard
from agentguard._internal.terminal import printable
from agentguard.cli import options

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
    as_json: options.Json = False,
) -> None:
    """Say what a model and its endpoint can do, and so what the guard will rest on."""
    from agentguard.doctor import probe

    guard = agentguard.Guard(model, base_url=base_url, scorer=scorer, scorer_url=scorer_url)
    assert guard.backend
    report = probe(guard.backend, guard.scoring_backend)
    if as_json:
        print(report.model_dump_json())
        return
    rows = [
        ("model", report.model),
        *(
            (_LABELS[name], f"{_ANSWERS[c.works]:<9}{c.detail}")
            for name, c in report.checks.items()
        ),
        ("basis for text", report.basis_for_text),
        ("basis for tool calls", report.basis_for_tool_calls),
        ("response tree", report.tree),
    ]
    for label, value in rows:
        print(printable(f"{label:<38}{value}".rstrip()))
    if report.advice:
        print(f"\n{printable(report.advice)}")
