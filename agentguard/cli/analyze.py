"""`agentguard analyze`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import agentguard
from agentguard import InputError
from agentguard.cli import options, traces

_ALERT_STATUS = 3


def analyze(
    files: Annotated[
        list[Path] | None, Argument(help="Files as for import. Without any, the whole store.")
    ] = None,
    store: options.Store = None,
    agent: options.Agent = None,
    model: Annotated[
        str | None, Option(help="A language model, to judge causes and to help with goals.")
    ] = None,
    base_url: options.BaseUrl = None,
    goals: Annotated[
        str | None, Option(help="local, named (the default with a model) or guided (more calls).")
    ] = None,
    completion: Annotated[str, Option(help="learned, lora, prompted or judge.")] = "learned",
    trees: Annotated[
        int, Option(min=0, help="Measure this many response trees for each goal.")
    ] = 0,
    context: Annotated[str | None, Option(help="What the application is, for the model.")] = None,
    embedder: Annotated[str | None, Option(help="The embedding model's name or folder.")] = None,
    refit: Annotated[
        bool, Option("--refit", help="Find all goals afresh, keeping their ids.")
    ] = False,
    stability: Annotated[int, Option(min=0, help="Check the goals on this many samples.")] = 0,
    outcomes: Annotated[Path | None, Option(help="A file of conversation ids and success.")] = None,
    compare: Annotated[str | None, Option(help="A date to split at, or versions OLD,NEW.")] = None,
    idle_minutes: Annotated[
        float, Option(min=0, help="Count a conversation as ongoing until it is this idle.")
    ] = 30,
    fail_on_alert: Annotated[
        bool, Option("--fail-on-alert", help="Exit with 3 if a rate drops or a goal is new.")
    ] = False,
    webhook: options.Webhook = None,
    seed: Annotated[int, Option(min=0)] = 0,
    ray: options.Ray = None,
    redact: options.Redact = None,
    column: traces.Columns = None,
    role: traces.Roles = None,
    day_first: traces.DayFirst = None,
    encoding: traces.Encoding = None,
    shared_ids: traces.SharedIds = False,
    yes: Annotated[bool, Option("--yes", help="Accept the model calls without asking.")] = False,
    html: Annotated[
        Path | None, Option(help="Write a report as one HTML file, with example conversations.")
    ] = None,
    csv: Annotated[Path | None, Option(help="Write a CSV row for each conversation.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find what to fix first, what users wanted, and how often they got it."""
    from agentguard.analysis.options import Options
    from agentguard.analysis.pipeline import analyze_store
    from agentguard.reviews.webhook import send
    from agentguard.store import Store, temporary_store

    def announce(cost: str) -> None:
        options.accept(cost, yes, "Nothing was asked of the model: the default methods need none.")

    hook, bad_records = agentguard.Webhook(webhook) if webhook else None, 0
    settings = Options(
        agent=agent,
        model=model,
        base_url=base_url,
        goals=goals,
        completion=completion,
        trees=trees,
        context=context,
        embedder=embedder,
        refit=refit,
        stability=stability,
        compare=compare,
        outcomes=outcomes,
        idle_minutes=idle_minutes,
        seed=seed,
        ray=ray,
        announce=announce,
    )
    for report_path in filter(None, (html, csv)):
        report_path.parent.mkdir(parents=True, exist_ok=True)
    ids = None
    is_kept = bool(store or os.environ.get("AGENTGUARD_STORE") or not files)
    with ExitStack() as stack:
        if files:
            source = Store(store) if is_kept else stack.enter_context(temporary_store())
            reading = {"day_first": day_first, "encoding": encoding, "shared_ids": shared_ids}
            report = traces.read_into(source, files, redact, column, role, agent=agent, **reading)
            ids, bad_records = list(report.ids), report.bad_records
        else:
            source = options.existing_store(store, agent)
        settings.progress = stack.enter_context(options.status())
        analysis = analyze_store(source, settings, ids, is_kept)
    print(analysis.model_dump_json() if as_json else analysis)
    if html:
        html.write_text(analysis.to_html(), "utf-8")
    if csv:
        csv.write_text(analysis.to_csv(), "utf-8-sig", newline="")
    if (
        hook
        and analysis.alerts
        and not send(hook, "analysis.alert", " ".join(analysis.alerts), analysis.alerts)
    ):
        raise InputError("The alerts did not reach the webhook: check its address.")
    raise typer.Exit(_ALERT_STATUS if fail_on_alert and analysis.alerts else int(bad_records > 0))
