"""`agentguard backtest`, and the options for reading traces that `agentguard rules` shares."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from agentguard.cli import options
from agentguard.cli.ask import read_tools
from agentguard.errors import InputError

if TYPE_CHECKING:
    from agentguard.backtest import CallKey, LoggedStep

Files = Annotated[
    list[Path] | None,
    Argument(help="Traces, in any format that import reads. Without any, the store's."),
]
Tools = Annotated[Path | None, Option(help="A JSON list of tools, for traces that list none.")]
Instructions = Annotated[
    Path | None, Option(help="A file with the system message, for traces that have none.")
]
Labels = Annotated[
    Path | None, Option(help="A CSV or JSON file with conversation, message, call and correct.")
]
Context = Annotated[
    list[str] | None, Option(help="NAME=VALUE that rules read as context.NAME. Repeatable.")
]
Now = Annotated[
    str | None, Option(help="The ISO time of every step. By default, its conversation's end.")
]
Latest = Annotated[int | None, Option(min=1, help="Only this many conversations, the latest.")]

_JUDGE_THREADS = 8


class Logged(NamedTuple):
    """Logged steps, with the labels of their calls."""

    steps: "list[LoggedStep]"
    labels: "dict[CallKey, bool]"


def backtest(
    files: Files = None,
    config: options.Config = Path("agentguard.toml"),
    store: options.Store = None,
    agent: options.Agent = None,
    tools: Tools = None,
    instructions: Instructions = None,
    labels: Labels = None,
    context: Context = None,
    now: Now = None,
    limit: Latest = None,
    judge_requests: Annotated[
        Path | None, Option(help="Write the judge's requests to this OpenAI batch file, and stop.")
    ] = None,
    judge_model: Annotated[str | None, Option(help="The model that the batch file asks.")] = None,
    judge_answers: Annotated[
        Path | None, Option(help="The batch's output file, which then stands in for the judge.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Accept the cost without asking.")] = False,
    as_json: options.Json = False,
) -> None:
    """Report which logged tool calls a configuration would have stopped."""
    from agentguard import Guard
    from agentguard import backtest as backtesting
    from agentguard.risk.rules import RuleSet

    if bool(judge_requests) != bool(judge_model):
        raise InputError("Give --judge-requests and --judge-model together.")
    settings, facts = options.settings_in_force(config, store), step_facts(context, now)
    rules = RuleSet(settings.gate.rules)
    logged = read_logged(files, store, tools, instructions, labels, limit, agent)
    # Without a list of tools, a tool that no trace calls is unknown, but may well exist.
    rules.check(backtesting.all_tools(logged.steps), complete=tools is not None)
    if judge_requests and judge_model:
        cases = backtesting.judge_cases(settings.gate, logged.steps, facts["now"])
        backtesting.write_requests(judge_requests, cases, judge_model.removeprefix("openai:"))
        wrote = f"Wrote {len(cases):,} requests. Give the batch's output file as --judge-answers."
        print(json.dumps({"requests": len(cases)}) if as_json else wrote)
        return
    verify = settings.resources.verify
    checks = verify if isinstance(verify, list) else [verify]
    judges = [check for check in checks if check not in (None, "identifiers")]
    if judge_answers:
        facts["answers"] = backtesting.read_answers(judge_answers)
        checks, judges = [check for check in checks if check not in judges], []
    if judges:
        count = sum(bool(settings.gate.writes(step.action)) for step in logged.steps)
        cost = f"The judge will read the conversation before each of {count:,} steps with a write."
        options.accept(cost, yes, "Nothing was tested: --limit makes it cheaper.")
    # Nothing is sampled, so the agent's own model is loaded only if it is the judge.
    model = settings.resources.model if "self" in judges else None
    needed = {"model": model, "verify": checks, "scorer": None, "same_meaning": None}
    with options.status() as show:
        report = backtesting.backtest(
            Guard(config=settings.updated(**backtesting.SILENT, **needed)),
            *logged,
            **facts,
            threads=_JUDGE_THREADS if judges else 1,
            progress=lambda done, total: show(f"Checked {done:,} of {total:,} steps"),
        )
    print(report.model_dump_json() if as_json else report)


def read_logged(
    files: list[Path] | None,
    store: str | None,
    tools: Path | None,
    instructions: Path | None,
    labels: Path | None,
    limit: int | None,
    agent: str | None,
) -> Logged:
    """Read the steps and labels that a command's options name. Files outrank the store."""
    from agentguard.backtest import read_labels, read_steps, with_reviews

    system = read_instructions(instructions)
    given = read_labels(labels) if labels else {}
    opened = None if files else options.existing_store(store, agent)
    steps = read_steps(
        opened or files or (), read_tools(tools) if tools else None, system, limit, agent
    )
    steps, reviewed = with_reviews(steps, opened) if opened else (steps, {})
    return Logged(steps, reviewed | given)


def read_instructions(path: Path | None) -> str | None:
    """Return the system message in a file, if a file was named."""
    try:
        return path.read_text("utf-8-sig") if path else None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the instructions in {path} ({error}).") from None


def step_facts(context: list[str] | None, now: str | None) -> dict[str, Any]:
    """Return --context and --now as keywords for `backtest`. A time without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(now) if now else None
    except ValueError:
        raise InputError(f"--now {now} is not a time: write 2024-05-15T15:00-05:00.") from None
    return {
        "context": options.values(context, "--context"),
        "now": moment and moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(),
    }
