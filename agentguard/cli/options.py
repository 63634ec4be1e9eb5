"""Options that several commands share."""

from typing import Annotated

from typer import Option

Model = Annotated[str, Option("--model", help="hf:NAME, openai:NAME, vllm:NAME or a folder.")]
BaseUrl = Annotated[str | None, Option(help="The server's address, ending in /v1.")]
Policy = Annotated[str, Option(help="auto, greedy, sc, adaptive-sc, soft-sc or adaptive-soft-sc.")]
K = Annotated[int, Option("-k", "--k", help="The most samples in a step.")]
Scorer = Annotated[str | None, Option(help="A local model that scores when the model cannot.")]
ReadOnly = Annotated[list[str] | None, Option(help="A tool that changes nothing. Repeatable.")]
EscalateBelow = Annotated[float, Option(help="The least confidence that goes ahead.")]
Seed = Annotated[int | None, Option(help="Repeats a run.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
