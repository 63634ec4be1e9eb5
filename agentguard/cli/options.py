"""Options that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from agentguard.errors import InputError

if TYPE_CHECKING:
    import agentguard
    import agentguard.config


def _fill_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """Let the configuration file supply the store, the agent and a model that the command needs."""
    if path:
        from agentguard.config import Config

        config = Config.load(path)
        settings = dict(config.resources) | dict(config.recording)
        needs_model = any(p.name == "model" and p.required for p in context.command.params)
        names = ["store", "redact", "agent", *(["model", "base_url"] if needs_model else [])]
        context.default_map = {name: settings[name] for name in names if settings[name]}
    return path


Config = Annotated[
    Path | None,
    Option(
        "--config",
        envvar="AGENTGUARD_CONFIG",
        is_eager=True,
        callback=_fill_defaults,
        help="A settings file, such as agentguard.toml. Options outrank it.",
    ),
]
Model = Annotated[
    str, Option("--model", help="hf:NAME[:int8], openai:NAME, vllm:NAME or a folder.")
]
BaseUrl = Annotated[str | None, Option(help="The server's address, ending in /v1.")]
Policy = Annotated[
    str | None,
    Option(help="auto (the default), greedy, sc, adaptive-sc, soft-sc or adaptive-soft-sc."),
]
K = Annotated[int | None, Option("-k", "--k", help="The most samples in a step. 10 by default.")]
Scorer = Annotated[
    str | None, Option(help="A local model that scores samples that have no probabilities.")
]
ScorerUrl = Annotated[str | None, Option(help="The address of a vllm: scorer's server.")]
Prose = Annotated[
    list[str] | None, Option(help="TOOL.ARGUMENT whose wording does not matter. Repeatable.")
]
Extract = Annotated[str | None, Option(help="Pick the action out of a text: code or action.")]
ReadOnly = Annotated[list[str] | None, Option(help="A tool that changes nothing. Repeatable.")]
EscalateBelow = Annotated[
    float | None, Option(help="A write with less confidence waits for a person. 0.5 by default.")
]
Temperature = Annotated[float | None, Option(help="The temperature of the samples.")]
MaxTokens = Annotated[int | None, Option(help="The most tokens in one sample.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same run again.")]
Store = Annotated[
    str | None, Option(help="A SQLite file or a PostgreSQL URL. By default, AGENTGUARD_STORE.")
]
Agent = Annotated[
    str | None,
    Option(callback=lambda name: name or None, help="Only this agent, of those in the store."),
]
Redact = Annotated[
    str | None, Option(help="What to mask: credentials (the default), personal or none.")
]
Ray = Annotated[str | None, Option(help="The address of a Ray cluster to spread the work over.")]
Webhook = Annotated[
    str | None,
    Option(
        envvar="AGENTGUARD_WEBHOOK",
        help="A URL to notify. Unless it is Slack's, set AGENTGUARD_WEBHOOK_SECRET.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def guard(config: "Path | agentguard.config.Config | None", **given: Any) -> "agentguard.Guard":
    """Build a guard from the settings file and the options that were given, which outrank it."""
    from agentguard import Guard

    return Guard(config=config, **{name: v for name, v in given.items() if v is not None})


def settings_in_force(config: Path | None, store: str | None = None) -> "agentguard.config.Config":
    """Read the settings file. If it has `live_settings`, apply the store's version on top."""
    from agentguard import Store
    from agentguard.config import Config
    from agentguard.live.feed import in_force

    settings = Config().updated(config=config)
    if not settings.recording.live_settings:
        return settings
    location: Any = store or settings.resources.store
    source = Store.of(location)
    if source.database.path and not source.database.path.exists():
        typer.echo(f"There is no store at {source.database.name}, so no live settings.", err=True)
        return settings
    version = in_force(source, settings.recording.agent)
    typer.echo(f"Using {config} with version {version.number} of its live settings.", err=True)
    return version.overrides.applied_to(settings).config


def prose(entries: list[str] | None) -> dict[str, list[str]] | None:
    """Read the values of --prose, each of which is TOOL.ARGUMENT."""
    arguments: dict[str, list[str]] = {}
    for entry in entries or ():
        tool, _, argument = entry.rpartition(".")
        if not tool:
            raise InputError(f"--prose {entry} names no tool: write TOOL.ARGUMENT.")
        arguments.setdefault(tool, []).append(argument)
    return arguments or None


def pairs(entries: list[str] | None, option: str) -> dict[str, str]:
    """Read the values of an option that are each NAME=VALUE."""
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"{option} {entry} has no value: write NAME=VALUE.")
    return dict(entry.split("=", 1) for entry in entries or ())


def values(entries: list[str] | None, option: str) -> dict[str, Any]:
    """Like `pairs`, but a value that is JSON, such as a number, is read as that."""
    read: dict[str, Any] = pairs(entries, option)
    for name, text in read.items():
        with suppress(ValueError):
            read[name] = float(text) if text.startswith(".") else json.loads(text)
    return read


def accept(cost: str, yes: bool, otherwise: str) -> None:
    """Show what something will cost and, in a terminal, ask whether to go on."""
    typer.echo(cost, err=True)
    if not yes and sys.stdin.isatty() and not typer.confirm("Go on?", err=True):
        raise InputError(otherwise)


def existing_store(location: str | None, agent: str | None = None) -> "agentguard.Store":
    """Open a store that must exist and know the agent, or a typing error would read as empty."""
    from agentguard import Store
    from agentguard.store import agents

    store = Store(location)
    if store.database.path and not store.database.path.exists():
        raise InputError(f"There is no store at {store.database.name}: check the path.")
    if agent and agent not in (known := agents.names(store.database)):
        raise InputError(
            f"The store has nothing of the agent {agent!r}. Its named agents: "
            f"{', '.join(known) or 'none'}. Give --agent '' for the whole store."
        )
    return store


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """One line of progress, shown only in a terminal. Anything else that is printed replaces it."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\x1b[K{text}", end="\r", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")
