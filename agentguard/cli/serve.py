"""`agentguard serve`."""

import secrets
from contextlib import suppress
from typing import Annotated, Any

from typer import Option

from agentguard import Budget, Guard
from agentguard.cli import options
from agentguard.errors import needs_extra


def serve(
    model: options.Model,
    base_url: options.BaseUrl = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8400,
    host: Annotated[str, Option(help="Beyond loopback, put TLS in front.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(envvar="AGENTGUARD_TOKEN", help="The clients' API key. Made up if unset."),
    ] = None,
    policy: options.Policy = "auto",
    k: options.K = 10,
    scorer: options.Scorer = None,
    scorer_url: options.ScorerUrl = None,
    read_only: options.ReadOnly = None,
    prose: options.Prose = None,
    per_tool: Annotated[
        list[str] | None, Option(help="TOOL=always, TOOL=never or TOOL=0.8. Repeatable.")
    ] = None,
    escalate_below: options.EscalateBelow = 0.5,
    observe: Annotated[bool, Option("--observe", help="Only log what the guard would do.")] = False,
    budget_seconds: Annotated[float | None, Option(help="For each step.")] = None,
    budget_tokens: Annotated[int | None, Option(help="For each step.")] = None,
    budget_requests: Annotated[int | None, Option(help="For each step.")] = None,
    max_tokens: int | None = None,
    seed: options.Seed = None,
) -> None:
    """Run an OpenAI-compatible proxy that guards every request."""
    with needs_extra("server", "The server"):
        from agentguard.web import build_app, listen, run

    overrides: dict[str, Any] = {}
    for entry in per_tool or ():
        tool, _, rule = entry.partition("=")
        overrides[tool] = rule
        with suppress(ValueError):
            overrides[tool] = float(rule)
    with listen(host, port) as listener:
        guard = Guard(
            model,
            base_url=base_url,
            policy=policy,
            k=k,
            scorer=scorer,
            scorer_url=scorer_url,
            read_only=read_only or (),
            prose=options.prose_arguments(prose),
            per_tool=overrides,
            escalate_below=escalate_below,
            mode="observe" if observe else "enforce",
            budget=Budget(budget_tokens, budget_requests, budget_seconds),
            max_tokens=max_tokens,
            seed=seed,
        )
        key = token or secrets.token_urlsafe(24)
        address = f"[{host}]" if ":" in host else host
        print(f"Guarding {model} at http://{address}:{listener.getsockname()[1]}/v1", flush=True)
        if not token:
            print(f"API key for this run: {key}", flush=True)
        run(build_app(guard, key), listener)
