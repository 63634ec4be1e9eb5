"""The command line: thin commands over the library."""

from __future__ import annotations

import os
import sys
from importlib.metadata import entry_points

import typer

from agentguard._internal.terminal import printable
from agentguard.cli.analyze import analyze
from agentguard.cli.ask import ask
from agentguard.cli.calibrate import calibrate
from agentguard.cli.doctor import doctor
from agentguard.cli.review import review
from agentguard.cli.serve import serve
from agentguard.cli.traces import delete, export, import_


def build() -> typer.Typer:
    app = typer.Typer(
        help="Sample several actions, pick the best, and ask a person when the model is unsure.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (ask, doctor, import_, export, delete, analyze, calibrate, review, serve):
        app.command(command.__name__.rstrip("_"))(command)
    for plugin in entry_points(group="agentguard.commands"):
        app.command(plugin.name)(plugin.load())
    return app


def main() -> None:
    try:
        sys.exit(build()(args=sys.argv[1:] or ["--help"], standalone_mode=False))
    except Exception as error:
        if os.environ.get("AGENTGUARD_DEBUG"):
            raise
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        one_line = " ".join((message or type(error).__name__).split())
        print(f"agentguard: {printable(one_line)}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
