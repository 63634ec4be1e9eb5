"""`agentguard demo`. The command line loads this on every start, so its imports are light."""

import sys
import threading
from typing import Annotated, Any

import typer

import agentguard
from agentguard.cli import options
from agentguard.errors import needs_extra


def demo(
    model: options.Model = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct",
    base_url: options.BaseUrl = None,
    seed: options.Seed = 0,
    web: Annotated[bool, typer.Option("--web", help="Review it in the dashboard.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --web. 0 takes any.")] = 0,
) -> None:
    """Watch a LangGraph agent take a sure step, pause at an unsure one, and correct a mistake."""
    with needs_extra("local,langgraph", "The demo"):
        from agentguard_langgraph.demo import run_demo, run_web_demo

    typer.echo(f"Loading {model}. A model that is not here yet is downloaded first.")
    guard = agentguard.Guard(
        model, base_url=base_url, alpha=0.03, max_tokens=64, seed=seed, store=False
    )
    if not web:
        run_demo(guard, typer.echo, _review if sys.stdin.isatty() else _leave_paused)
        return
    with needs_extra("server", "The dashboard"):
        from agentguard.store import temporary_store
        from agentguard.web import listen, prepare, run

    with listen("127.0.0.1", port) as listener, temporary_store() as store:
        guard = guard.replace(store=store, audit_rate=1)
        app = prepare(guard.replace(model=None), listener, typer.echo)
        threading.Thread(target=run_web_demo, args=(guard, typer.echo), daemon=True).start()
        run(app, listener)


def _leave_paused(question: dict[str, Any]) -> None:
    typer.echo("            There is no terminal to ask in, so the thread stays paused.")


def _review(question: dict[str, Any]) -> list[dict[str, Any]] | None:
    count = len(question["candidates"])
    prompt = f"approve (a), reject (r), pick a candidate (1-{count}) or leave it paused (q)"
    while (answer := typer.prompt(prompt, default="q").strip().lower()) != "q":
        if answer.isdecimal():
            return [{"type": "pick", "index": int(answer) - 1}]
        if verdict := {"a": "approve", "r": "reject"}.get(answer):
            return [{"type": verdict}] * len(question["action_requests"])
    return None
