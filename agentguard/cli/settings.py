"""`agentguard settings`: showing, changing and rolling back an agent's live settings."""

import getpass
import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from agentguard._internal.terminal import aligned, printable
from agentguard.cli import options
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.backtest.change import SettingsHistory

app = typer.Typer(help="Change a running agent's settings, if its guard has live_settings.")

Agent = Annotated[str | None, Option(help="The agent's name, if its guard has one.")]
Author = Annotated[str | None, Option(help="Your name. By default, your login.")]
Note = Annotated[str, Option(help="Why you make the change. By default, what it changes.")]
Yes = Annotated[bool, Option("--yes", help="Save the change without asking.")]


@app.command()
def show(
    config: options.Config = None,
    store: options.Store = None,
    agent: Agent = None,
    as_json: options.Json = False,
) -> None:
    """Show the settings that are in force, and where each comes from."""
    status = _history(store, agent).status()
    if as_json:
        print(json.dumps(status))
        return
    rows = [[row["name"], row["origin"], row["value"]] for row in status["settings"]]
    print(f"Version {status['version']} is in force.", *map(printable, status["warnings"]))
    if (seen := status["last_step_version"]) is not None:
        print(f"The latest recorded step ran under version {seen}.")
    print(f"\n{aligned([['setting', 'from', 'value'], *rows])}")


@app.command()
def history(
    config: options.Config = None,
    store: options.Store = None,
    agent: Agent = None,
    as_json: options.Json = False,
) -> None:
    """List the versions, newest first."""
    versions = _history(store, agent).versions()
    rows = [
        [str(v.number), time.strftime("%Y-%m-%d %H:%M", time.gmtime(v.created)), v.author, v.note]
        for v in versions
    ]
    table = aligned([["version", "saved (UTC)", "author", "note"], *rows])
    print(json.dumps([version.model_dump() for version in versions]) if as_json else table)


@app.command("set")
def set_(
    changes: Annotated[
        list[str] | None,
        Argument(help="NAME=VALUE, as in mode=enforce, per_tool.refund=always or rules.cap=off."),
    ] = None,
    rules: Annotated[
        Path | None, Option(help="A TOML file. Each of its rules replaces any of the same name.")
    ] = None,
    calibration: Annotated[Path | None, Option(help="A file from agentguard calibrate.")] = None,
    unset: Annotated[
        list[str] | None, Option(help="A setting that goes back to its deployed value. Repeatable.")
    ] = None,
    config: options.Config = None,
    store: options.Store = None,
    agent: Agent = None,
    author: Author = None,
    note: Note = "",
    yes: Yes = False,
) -> None:
    """Test a change on the latest recorded steps, and then save it as a new version."""
    from agentguard.config import Config
    from agentguard.risk.calibration import Calibration

    values = options.values(changes, "The change")
    for rule in Config.load(rules).gate.rules if rules else ():
        values[f"rules.{rule.name}"] = rule.model_dump()
    if calibration:
        values["calibration"] = Calibration.load(calibration)
    if not (values or unset):
        raise InputError("There is nothing to change: give a setting, such as mode=enforce.")
    versions = _history(store, agent)
    _test_and_save(versions, versions.changed(values, unset or ()), author, note, yes)


@app.command()
def rollback(
    version: Annotated[
        int | None, Argument(help="By default, the one before the newest. 0 is as deployed.")
    ] = None,
    config: options.Config = None,
    store: options.Store = None,
    agent: Agent = None,
    author: Author = None,
    note: Note = "",
    yes: Yes = False,
) -> None:
    """Test an earlier version, and then save it again as the newest."""
    versions = _history(store, agent)
    if not (newest := versions.versions(1)):
        raise InputError("The settings have never been changed, so there is nothing to roll back.")
    number = newest[0].number - 1 if version is None else version
    # Two people who both roll back must not restore the fault between them.
    by_default, overrides_of = version is None and number > 0, versions.overrides_of
    if by_default and overrides_of(number - 1) == overrides_of(number + 1):
        raise InputError(
            f"Version {number} has been undone already. To go further, name a version."
        )
    note = note or f"Rolled back to version {number}."
    _test_and_save(versions, versions.overrides_of(number), author, note, yes)


def _history(store: str | None, agent: str | None) -> "SettingsHistory":
    from agentguard.backtest.change import SettingsHistory

    return SettingsHistory.followed(options.existing_store(store), agent)


def _test_and_save(
    versions: "SettingsHistory", overrides: dict[str, Any], author: str | None, note: str, yes: bool
) -> None:
    preview = versions.preview(overrides)
    print(*map(printable, preview.differences or ["No value in force changes."]), sep="\n")
    if preview.warning:
        print(f"\n{preview.warning}")
    if impact := preview.impact:
        print(f"\n{aligned(impact.rows)}\n\nWith the new rules and checks:\n{impact.backtest}\n")
    else:
        print("\nNo tool call of this agent is recorded, so there is no backtest.\n")
    if not (yes or (sys.stdin.isatty() and typer.confirm("Save this change?"))):
        raise InputError("Nothing was saved. Give --yes to save without being asked.")
    saved = versions.save(preview.overrides, preview.based_on, author or getpass.getuser(), note)
    print(f"Saved version {saved.number}. Guards follow it within five seconds.")
