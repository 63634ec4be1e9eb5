"""`agentguard ask`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import agentguard
from agentguard import InputError
from agentguard.cli import options


def ask(
    text: Annotated[str, Argument(help="The user's message.")],
    model: options.Model,
    base_url: options.BaseUrl = None,
    system: Annotated[str | None, Option(help="A system message.")] = None,
    tools: Annotated[Path | None, Option(help="A JSON file with a list of OpenAI tools.")] = None,
    extract: options.Extract = None,
    policy: options.Policy = None,
    k: options.K = None,
    alpha: Annotated[
        float | None, Option(help="The lowest probability that the response tree shows.")
    ] = None,
    scorer: options.Scorer = None,
    scorer_url: options.ScorerUrl = None,
    read_only: options.ReadOnly = None,
    prose: options.Prose = None,
    escalate_below: options.EscalateBelow = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Make one decision, and show its candidates and response tree."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    if not text.strip():
        raise InputError("The message is empty: give the text to answer.")
    definitions = read_tools(tools) if tools else None
    messages = [{"role": "system", "content": system}] if system else []
    live = Live(console=Console(stderr=True), transient=True)

    def draw(tree: agentguard.ResponseTree) -> None:
        live.start()
        live.update(Text(str(tree)))

    guard = options.guard(
        config,
        model=model,
        base_url=base_url,
        extract=extract,
        policy=policy,
        k=k,
        alpha=alpha,
        scorer=scorer,
        scorer_url=scorer_url,
        read_only=read_only,
        prose=options.prose(prose),
        escalate_below=escalate_below,
        temperature=temperature,
        max_tokens=max_tokens,
        seed=seed,
        on_tree=draw if sys.stderr.isatty() else None,
    )
    try:
        decision = guard.decide([*messages, {"role": "user", "content": text}], definitions)
    finally:
        live.stop()
    print(
        decision.model_dump_json() if as_json else f"{decision}\n\n{decision.tree or ''}".rstrip()
    )


def read_tools(path: Path) -> list[Any]:
    """Read a JSON file that lists tools in OpenAI's format."""
    try:
        tools = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read tools from {path} ({error}): give a JSON list.") from error
    if isinstance(tools, dict):
        tools = tools.get("tools", [tools])
    if not isinstance(tools, list):
        raise InputError(f"{path} holds no tools: give a JSON list of OpenAI-format tools.")
    return tools
