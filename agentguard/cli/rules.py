"""`agentguard rules draft`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from agentguard.cli import backtest, options
from agentguard.errors import InputError

app = typer.Typer(help="Write rules for an agent's tool calls.")


@app.command()
def draft(
    model: options.Model,
    files: backtest.Files = None,
    base_url: options.BaseUrl = None,
    config: options.Config = None,
    store: options.Store = None,
    agent: options.Agent = None,
    tools: backtest.Tools = None,
    instructions: backtest.Instructions = None,
    labels: backtest.Labels = None,
    context: backtest.Context = None,
    now: backtest.Now = None,
    limit: backtest.Latest = None,
    out: Annotated[Path | None, Option(help="A new file to save the rules in.")] = None,
    as_json: options.Json = False,
) -> None:
    """Have a model draft rules from an agent's traces, and show each with its backtest."""
    from agentguard import Guard
    from agentguard import backtest as backtesting
    from agentguard.models import load_model

    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out {out} must name a new file in an existing folder.")
    facts = backtest.step_facts(context, now)
    logged = backtest.read_logged(files, store, tools, instructions, labels, limit, agent)
    with options.status() as show:
        show("Waiting for the model")
        drafted = backtesting.draft_rules(
            load_model(model, base_url),
            logged.steps,
            lambda rules: backtesting.backtest(Guard(rules=rules, store=False), *logged, **facts),
        )
    print(drafted.model_dump_json() if as_json else drafted)
    if out:
        with out.open("x", encoding="utf-8") as file:
            print(drafted.as_toml(), file=file)
    saved = f"They are saved in {out}." if out else "Use --out FILE to save them."
    typer.echo(
        f"Usable rules: {len(drafted.rules)}. Left out: {len(drafted.errors)}. {saved} "
        "Copy the ones that you adopt into agentguard.toml.",
        err=True,
    )
