"""`agentguard cases add` and `agentguard cases run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from agentguard.cli import options
from agentguard.cli.ask import read_tools
from agentguard.cli.backtest import Context, read_instructions
from agentguard.cli.traces import start_of
from agentguard.errors import InputError

app = typer.Typer(help="Keep reviewed steps as tests, and run them.", no_args_is_help=True)

File = Annotated[Path, Argument(help="The file of cases.")]

_DEFAULT_FILE = Path("cases.json")


@app.command()
def add(
    file: File = _DEFAULT_FILE,
    store: options.Store = None,
    agent: options.Agent = None,
    since: Annotated[str | None, Option(help="Take only steps from this date or time on.")] = None,
    limit: Annotated[int, Option(min=1, help="Take this many steps, the latest.")] = 50,
    config: options.Config = None,
) -> None:
    """Add the latest reviewed steps to a file of cases, each with the reviewer's answer."""
    from collections import Counter

    from agentguard.cases import add_cases

    source, start = options.existing_store(store, agent), start_of(since) or 0
    added = add_cases(file, source, agent=agent, since=start, limit=limit)
    kinds = Counter(case.review for case in added.cases)
    listed = ", ".join(f"{count:,} {review}" for review, count in kinds.most_common())
    print(f"Added to {file}: {listed or 'nothing, since it has these steps already'}.")
    for reason, count in added.left_out.most_common():
        print(f"Left out: {count:,} where {reason}.")


@app.command()
def run(
    file: File = _DEFAULT_FILE,
    config: options.Config = None,
    model: Annotated[
        str | None, Option(help="Test this model, in place of the one in the settings.")
    ] = None,
    base_url: options.BaseUrl = None,
    instructions: Annotated[
        Path | None, Option(help="Test the system message in this file, in place of the cases'.")
    ] = None,
    tools: Annotated[
        Path | None, Option(help="Test the tools in this JSON list, in place of the cases'.")
    ] = None,
    context: Context = None,
    runs: Annotated[int, Option(min=1, help="Decide each case this many times.")] = 3,
    strict: Annotated[
        bool, Option("--strict", help="Fail on a known mistake, and on a single worse run, too.")
    ] = False,
    update: Annotated[
        bool, Option("--update", help="Accept the results as the new baselines in the file.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run the cases. Exit with 1 if a case regressed, and with 2 if one could not run."""
    from agentguard.cases import CaseFile, run_cases
    from agentguard.config import UNRECORDED

    cases, system = CaseFile.load(file), read_instructions(instructions)
    if system is not None and not system.strip():
        raise InputError(f"{instructions} is empty: give the system message to test.")
    definitions = read_tools(tools) if tools else None
    settings = options.settings_in_force(config or next(Path().glob("agentguard.toml"), None))
    guard = options.guard(settings, model=model, base_url=base_url, **UNRECORDED)
    with options.status() as show:
        results = run_cases(
            guard,
            cases,
            instructions=system,
            tools=definitions,
            context=options.values(context, "--context"),
            runs=runs,
            strict=strict,
            progress=lambda done, total: show(f"Ran {done:,} of {total:,} cases"),
        )
    print(results.model_dump_json() if as_json else results)
    if results.counts["not run"]:
        raise typer.Exit(2)
    if update:
        changed = results.set_baselines(cases)
        cases.save(file)
        typer.echo(f"Accepted these results. Baselines changed in {file}: {changed:,}.", err=True)
    elif not results.passed:
        raise typer.Exit(1)
