"""Options that several commands share."""

from typing import Annotated

from typer import Option

from agentguard.errors import InputError

Model = Annotated[str, Option("--model", help="hf:NAME, openai:NAME, vllm:NAME or a folder.")]
BaseUrl = Annotated[str | None, Option(help="The server's address, ending in /v1.")]
Policy = Annotated[str, Option(help="auto, greedy, sc, adaptive-sc, soft-sc or adaptive-soft-sc.")]
K = Annotated[int, Option("-k", "--k", help="The most samples in a step.")]
Scorer = Annotated[str | None, Option(help="A local model that scores when the model cannot.")]
ScorerUrl = Annotated[str | None, Option(help="The address of a vllm: scorer's server.")]
Prose = Annotated[
    list[str] | None, Option(help="TOOL.ARGUMENT whose wording does not matter. Repeatable.")
]
Extract = Annotated[str | None, Option(help="Pick the action out of a text: code or action.")]
ReadOnly = Annotated[list[str] | None, Option(help="A tool that changes nothing. Repeatable.")]
EscalateBelow = Annotated[float, Option(help="The least confidence that goes ahead.")]
Seed = Annotated[int | None, Option(help="Repeats a run.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def prose_arguments(entries: list[str] | None) -> dict[str, list[str]]:
    arguments: dict[str, list[str]] = {}
    for entry in entries or ():
        tool, _, argument = entry.rpartition(".")
        if not tool:
            raise InputError(f"--prose {entry} names no tool: write TOOL.ARGUMENT.")
        arguments.setdefault(tool, []).append(argument)
    return arguments
