"""The command line: thin commands over the library."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

import typer

from agentguard._internal.terminal import printable
from agentguard.cli import cases, options, reviewers, rules, settings
from agentguard.cli.analyze import analyze
from agentguard.cli.ask import ask
from agentguard.cli.backtest import backtest
from agentguard.cli.calibrate import calibrate
from agentguard.cli.doctor import doctor
from agentguard.cli.init import init
from agentguard.cli.report import price, report
from agentguard.cli.review import review
from agentguard.cli.serve import serve
from agentguard.cli.traces import delete, export, import_


def _with_config(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give --config to a command that only needs the file to fill in its other options."""
    signature = inspect.signature(command, eval_str=True)
    if "config" in signature.parameters:
        return command

    def run(config: object = None, **arguments: Any) -> Any:
        return command(**arguments)

    extra = inspect.Parameter(
        "config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=options.Config
    )
    signature = signature.replace(parameters=[*signature.parameters.values(), extra])
    run.__doc__, run.__dict__["__signature__"] = command.__doc__, signature
    run.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return run


def build() -> typer.Typer:
    """Return the application, with the commands that installed packages add."""
    app = typer.Typer(
        help="Check an agent's tool calls before they run, and find what to fix afterwards.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    commands = (
        init,
        ask,
        doctor,
        import_,
        export,
        delete,
        analyze,
        backtest,
        calibrate,
        review,
        report,
        price,
        serve,
    )
    for command in commands:
        app.command(command.__name__.rstrip("_"))(_with_config(command))
    app.add_typer(cases.app, name="cases")
    app.add_typer(reviewers.app, name="reviewers")
    app.add_typer(rules.app, name="rules")
    app.add_typer(settings.app, name="settings")
    for plugin in entry_points(group="agentguard.commands"):
        app.command(plugin.name)(_with_config(plugin.load()))
    return app


def main() -> None:
    """Run the command line, and print any error as one line."""
    try:
        sys.exit(build()(args=sys.argv[1:] or ["--help"], standalone_mode=False))
    except Exception as error:
        if os.environ.get("AGENTGUARD_DEBUG"):
            raise
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        one_line = " ".join((message or type(error).__name__).split())
        print(f"agentguard: {printable(one_line)}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
