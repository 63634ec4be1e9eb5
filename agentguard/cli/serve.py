"""`agentguard serve`."""

import secrets
from typing import Annotated

from typer import Option

from agentguard import Budget, Guard, InputError
from agentguard.cli import options
from agentguard.errors import needs_extra


def serve(
    model: options.Model,
    base_url: options.BaseUrl = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8400,
    host: Annotated[str, Option(help="Beyond loopback, put TLS in front.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(envvar="AGENTGUARD_TOKEN", help="The clients' API key. Made up if unset."),
    ] = None,
    policy: options.Policy = "auto",
    k: options.K = 10,
    scorer: options.Scorer = None,
    read_only: options.ReadOnly = None,
    prose: Annotated[
        list[str] | None, Option(help="TOOL.ARGUMENT whose wording does not matter. Repeatable.")
    ] = None,
    always: Annotated[list[str] | None, Option(help="A tool that is always withheld.")] = None,
    escalate_below: options.EscalateBelow = 0.5,
    observe: Annotated[bool, Option("--observe", help="Only log what the guard would do.")] = False,
    max_seconds: Annotated[float | None, Option(help="A time budget for each step.")] = None,
    max_tokens: int | None = None,
    seed: options.Seed = None,
) -> None:
    """Run an OpenAI-compatible proxy that guards every request."""
    with needs_extra("server", "The server"):
        from agentguard.web import build_app, listen, run

    arguments: dict[str, list[str]] = {}
    for entry in prose or ():
        tool, _, argument = entry.rpartition(".")
        if not tool:
            raise InputError(f"--prose {entry} names no tool: write TOOL.ARGUMENT.")
        arguments.setdefault(tool, []).append(argument)
    with listen(host, port) as listener:
        guard = Guard(
            model,
            base_url=base_url,
            policy=policy,
            k=k,
            scorer=scorer,
            read_only=read_only or (),
            prose=arguments,
            per_tool=dict.fromkeys(always or (), "always"),
            escalate_below=escalate_below,
            mode="observe" if observe else "enforce",
            budget=Budget(seconds=max_seconds),
            max_tokens=max_tokens,
            seed=seed,
        )
        key = token or secrets.token_urlsafe(24)
        address = f"[{host}]" if ":" in host else host
        print(f"Guarding {model} at http://{address}:{listener.getsockname()[1]}/v1", flush=True)
        if not token:
            print(f"API key for this run: {key}", flush=True)
        run(build_app(guard, key), listener)
