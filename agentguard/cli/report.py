"""`agentguard report` and `agentguard price`."""

from typing import Annotated

from typer import Argument, Option

from agentguard._internal.terminal import aligned
from agentguard.cli import options
from agentguard.errors import InputError


def report(
    store: options.Store = None,
    agent: options.Agent = None,
    days: Annotated[
        int | None, Option(min=1, help="Cover only this many days, up to today or to --until.")
    ] = None,
    since: Annotated[
        str | None, Option(help="Begin on this day, such as 2026-12-01. Days are in UTC.")
    ] = None,
    until: Annotated[str | None, Option(help="End with this day, which is included.")] = None,
    as_json: options.Json = False,
) -> None:
    """Report what the guard stopped, what it missed, and what that cost."""
    from agentguard.report import build_report

    source = options.existing_store(store, agent)
    with options.status() as show:
        show("Adding up the steps")
        made = build_report(source, days=days, since=since, until=until, agent=agent)
    print(made.model_dump_json() if as_json else made)


def price(
    model: Annotated[
        str | None, Argument(help="The model's name, as the report shows it. Omit it to list.")
    ] = None,
    store: options.Store = None,
    input: Annotated[float | None, Option(help="The price of prompt tokens.")] = None,
    output: Annotated[float | None, Option(help="The price of completion tokens.")] = None,
    cached: Annotated[
        float | None, Option(help="The price of tokens read from a cache. By default, --input.")
    ] = None,
    cache_write: Annotated[
        float | None, Option(help="The price of tokens stored in a cache. By default, --input.")
    ] = None,
    remove: Annotated[bool, Option("--remove", help="Go back to the list price.")] = False,
) -> None:
    """Set your own price for a model in the report, in US dollars for a million tokens."""
    from agentguard.report import Price, build_report, saved_prices, set_price
    from agentguard.report.tables import sections_of

    source = options.existing_store(store)
    has_price = (input, output, cached, cache_write) != (None,) * 4
    if model and remove and not has_price:
        if model not in saved_prices(source):
            raise InputError(f"No price is saved for {model!r}.")
        set_price(source, model, None)
    elif model and not remove and input is not None and output is not None:
        set_price(source, model, Price(input, output, cached, cache_write))
    elif model or remove or has_price:
        raise InputError("Name a model, and give either --input and --output, or --remove.")
    sections = sections_of(build_report(source))
    used = {cost.model for _, section, _ in sections for cost in section.cost.models}
    rows = [["model", "input", "output", "cached", "cache write", ""]]
    for name, own in sorted(saved_prices(source).items()):
        prices = (f"{own.input if value is None else value:g}" for value in vars(own).values())
        rows.append([name, *prices, "" if name in used else "(no step has used this name)"])
    print(aligned(rows) if rows[1:] else "No prices are saved, so the report uses list prices.")
