"""`agentguard init`."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer import Argument, Option

from agentguard.cli import options
from agentguard.cli.ask import read_tools
from agentguard.errors import InputError

_LATEST_CONVERSATIONS = 2000


def init(
    files: Annotated[
        list[Path] | None,
        Argument(help="Traces that show the tools. Without files or --tools, the store is read."),
    ] = None,
    tools: Annotated[
        list[str] | None,
        Option(help="A JSON list of OpenAI or MCP tools, or MODULE:NAME of a list. Repeatable."),
    ] = None,
    trusted_tools: Annotated[
        list[str] | None,
        Option(help="Like --tools, from an MCP server whose readOnlyHint you trust. Repeatable."),
    ] = None,
    read_only: options.ReadOnly = None,
    agent: Annotated[str | None, Option(help="The agent's name in the store.")] = None,
    store: options.Store = None,
    config: Annotated[
        Path, Option(envvar="AGENTGUARD_CONFIG", help="The new file to write.")
    ] = Path("agentguard.toml"),
) -> None:
    """Write a first agentguard.toml from an agent's tools or traces."""
    from agentguard.starter import sort_tools, starter_file

    if config.exists() or not config.parent.is_dir():
        raise InputError(f"{config} must be a new file in an existing folder: see --config.")
    given, trusted = _load(tools), _load(trusted_tools)
    if files or not (tools or trusted_tools):
        given = [*_logged_tools(files, store), *given]
    entries = sort_tools(given, trusted, read_only or ())
    for entry in entries if sys.stdin.isatty() else ():
        if entry.kind == "likely read" and typer.confirm(f"{entry}\nDoes it change nothing?"):
            entry.kind, entry.why = "read", "You confirmed it."
    location = _location(store, config.parent)
    config.write_text(starter_file(entries, agent, location), "utf-8")
    kinds = [entry.kind for entry in entries]
    reads, likely = kinds.count("read"), kinds.count("likely read")
    print(f"Wrote {config}. Read-only tools: {reads}. Guarded tools: {len(kinds) - reads}.")
    if likely:
        print(f"Guarded tools that may only read: {likely}. Confirm each of them in the file.")
    if location is None:
        print("The file names no store: set AGENTGUARD_STORE wherever it is used.")
    print(f'Next, pass config="{config}" to GuardMiddleware, wrap or Guard.')


def _load(sources: list[str] | None) -> list[Any]:
    return [tool for source in sources or () for tool in _tools_in(source)]


def _tools_in(source: str) -> list[Any]:
    if ":" not in source or Path(source).exists():
        return read_tools(Path(source))
    sys.path.insert(0, os.getcwd())  # As uvicorn does, so that the user's own modules are found.
    try:
        return list(resolve_name(source))
    except Exception as error:
        raise InputError(f"Cannot load a list of tools from {source} ({error!r}).") from error


def _logged_tools(files: list[Path] | None, store: str | None) -> list[Any]:
    from agentguard.backtest import read_steps

    if not (files or store or os.environ.get("AGENTGUARD_STORE")):
        raise InputError("Give the agent's tools with --tools, or files of its traces.")
    steps = read_steps(files or options.existing_store(store), limit=_LATEST_CONVERSATIONS)
    offers = {id(step.tools): step.tools for step in steps}
    called = [{"name": call.name} for step in steps for call in step.action.tool_calls]
    return [*called, *(tool for tools in offers.values() for tool in tools)]


def _location(store: str | None, folder: Path) -> str | None:
    """Return the store as the file should name it, or None to leave that to AGENTGUARD_STORE."""
    if store is None:
        return None if os.environ.get("AGENTGUARD_STORE") else "agentguard.db"
    if "://" in store:
        return None  # A URL can hold a password, and the file is likely to be committed.
    return os.path.relpath(Path(store).expanduser(), folder)
