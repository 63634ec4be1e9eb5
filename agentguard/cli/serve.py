"""`agentguard serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import agentguard
from agentguard.cli import options
from agentguard.errors import needs_extra


def serve(
    model: Annotated[
        str | None,
        Option(
            help="Also run the proxy, on this model. With 'openai:*', each request names its own."
        ),
    ] = None,
    store: options.Store = None,
    base_url: options.BaseUrl = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on. 0 takes any free one.")
    ] = 8400,
    host: Annotated[
        str, Option(help="The address to listen on. Put TLS in front of a public one.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            envvar="AGENTGUARD_TOKEN", help="The API key that agents must send. Generated if unset."
        ),
    ] = None,
    operator_token: Annotated[
        str | None,
        Option(
            envvar="AGENTGUARD_OPERATOR_TOKEN",
            help="The token for signing in to the dashboard. Generated if unset.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="A name by which the dashboard is reached. Repeatable.")
    ] = None,
    sso_header: Annotated[
        str | None, Option(help="The header in which a single-sign-on proxy names the reviewer.")
    ] = None,
    sso_proxy: Annotated[
        list[str] | None, Option(help="That proxy's IP address or network. Repeatable.")
    ] = None,
    redact: options.Redact = None,
    hold: Annotated[
        float | None, Option(help="Seconds for which a request waits for a verdict.")
    ] = None,
    audit_rate: Annotated[
        float | None, Option(help="The share of guarded steps to be labelled.")
    ] = None,
    webhook: options.Webhook = None,
    calibration: Annotated[Path | None, Option(help="A file from agentguard calibrate.")] = None,
    verify: Annotated[
        list[str] | None,
        Option(help="'identifiers', 'self' or a model, to check each write. Repeatable."),
    ] = None,
    policy: options.Policy = None,
    k: options.K = None,
    scorer: options.Scorer = None,
    scorer_url: options.ScorerUrl = None,
    read_only: options.ReadOnly = None,
    prose: options.Prose = None,
    per_tool: Annotated[
        list[str] | None, Option(help="TOOL=always, TOOL=never or TOOL=0.8. Repeatable.")
    ] = None,
    escalate_below: options.EscalateBelow = None,
    observe: Annotated[bool, Option("--observe", help="Only log what the guard would do.")] = False,
    budget_seconds: Annotated[float | None, Option(help="The most seconds for one step.")] = None,
    budget_tokens: Annotated[int | None, Option(help="The most tokens for one step.")] = None,
    budget_requests: Annotated[int | None, Option(help="The most requests for one step.")] = None,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = None,
    agent: Annotated[str | None, Option(help="The agent's name in the store.")] = None,
    config: options.Config = None,
) -> None:
    """Run the dashboard, the review inbox, the OTLP receiver and, with a model, the proxy."""
    with needs_extra("server", "The server"):
        from agentguard.web import listen, prepare, run
        from agentguard.web.single_sign_on import SingleSignOn

    sign_on = SingleSignOn(sso_header, sso_proxy or ()) if sso_header or sso_proxy else None
    has_model = model or (config and agentguard.Config.load(config).resources.model)
    store = store or os.environ.get("AGENTGUARD_STORE") or (None if has_model else "agentguard.db")
    limits = budget_tokens, budget_requests, budget_seconds
    with listen(host, port) as listener:
        guard = options.guard(
            config,
            model=model,
            base_url=base_url,
            store=store,
            redact=redact,
            agent=agent,
            hold=hold,
            audit_rate=audit_rate,
            webhook=agentguard.Webhook(webhook) if webhook else None,
            calibration=calibration,
            verify=verify,
            policy=policy,
            k=k,
            scorer=scorer,
            scorer_url=scorer_url,
            read_only=read_only,
            prose=options.prose(prose),
            per_tool=options.values(per_tool, "--per-tool") or None,
            escalate_below=escalate_below,
            mode="observe" if observe else None,
            budget=None if limits == (None,) * 3 else agentguard.Budget(*limits),
            max_tokens=max_tokens,
            seed=seed,
        )
        hosts = [host, *(allow_host or ())]
        app = prepare(guard, listener, typer.echo, token, operator_token, hosts, sign_on)
        run(app, listener)
