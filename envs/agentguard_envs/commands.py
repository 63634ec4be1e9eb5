"""The environments' commands. Their imports are lazy, as the CLI always loads this module."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from agentguard import InputError
from agentguard.cli import options
from agentguard.cli.ask import read_tools
from agentguard.errors import needs_extra

T = TypeVar("T")

Env = Annotated[
    str, Argument(help="The environment: dyval, bash, webshop, alfworld, bfcl or sentences.")
]
Data = Annotated[Path | None, Option(help="The original data. Without it, tasks are generated.")]
Difficulty = Annotated[int | None, Option(help="The difficulty of generated tasks, from 1.")]
Extra = Annotated[
    list[str] | None, Option("--option", help="NAME=VALUE for the environment. Repeatable.")
]
Policies = Annotated[list[str] | None, Option("--policy", help="A policy to compare. Repeatable.")]
Limit = Annotated[int | None, Option(min=1, help="Stop after this many.")]
MaxTokens = Annotated[int | None, Option(help="The most tokens in one sample.")]
Out = Annotated[Path, Option(help="Where work is saved, so that a rerun resumes.")]


def _progress(items: Sequence[T]) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    return track(items, "", console=Console(stderr=True), disable=not sys.stderr.isatty())


def _environment(
    name: str, data: Path | None, difficulty: int | None, extra: list[str] | None
) -> Any:
    from agentguard_envs import make

    given: dict[str, Any] = {"data": data, "difficulty": difficulty}
    given |= {k.replace("-", "_"): v for k, v in options.values(extra, "--option").items()}
    return closing(make(name, **{key: value for key, value in given.items() if value is not None}))


def bench(
    env: Env,
    model: options.Model,
    base_url: options.BaseUrl = None,
    policy: Policies = None,
    k: Annotated[list[int] | None, Option("-k", "--k", help="Repeatable. 10 by default.")] = None,
    data: Data = None,
    difficulty: Difficulty = None,
    option: Extra = None,
    split: Annotated[str | None, Option(help="dev, test (the default) or all.")] = None,
    limit: Limit = None,
    scorer: options.Scorer = None,
    scorer_url: options.ScorerUrl = None,
    black_box: Annotated[bool, Option("--black-box", help="Hide log-probabilities.")] = False,
    temperature: Annotated[
        float | None, Option(help="The temperature of the samples. It is 0.7 by default.")
    ] = None,
    max_tokens: MaxTokens = None,
    seed: Annotated[int, Option(help="The same seed gives the same samples.")] = 0,
    tune: Annotated[
        bool, Option("--tune", help="Choose aggregates and thresholds on the dev split.")
    ] = False,
    ray: options.Ray = None,
    out: Out = Path("agentguard-runs"),
    plot: Annotated[Path | None, Option(help="Draw success against k to this image.")] = None,
    labels: Annotated[
        Path | None, Option(help="Write the first policy's decisions here, for calibrate.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare policies on an environment."""
    with needs_extra("envs", "Benchmarking"):
        from agentguard_envs import bench

    if tune and split not in (None, "dev"):
        raise InputError("--tune uses the dev split: leave --split out.")
    with _environment(env, data, difficulty, option) as environment:
        if labels and environment.max_steps > 1:
            raise InputError("--labels needs single-turn tasks, whose reward judges one action.")
        sizes = k or [10]
        if plot and len(sizes) == 1 and environment.max_steps == 1:
            # Plot every smaller k too, which needs no further samples.
            sizes = [*sizes, *range(1, sizes[0])]
        settings: dict[str, Any] = {
            "k": sizes,
            "limit": limit,
            "save_to": out,
            "black_box": black_box,
            "ray": ray,
            "progress": _progress,
            "base_url": base_url,
            "scorer": scorer,
            "scorer_url": scorer_url,
            "temperature": temperature,
            "seed": seed,
            **({} if max_tokens is None else {"max_tokens": max_tokens}),
        }
        if tune:
            report = bench.tune(environment, model, policy or (), **settings)
        else:
            report = bench.benchmark(
                environment, model, policy or (), split=split or "test", **settings
            )
    print(report.model_dump_json() if as_json else report)
    if plot:
        report.plot(plot)
    if labels:
        first = next(iter(report.results.values()))
        if not first.labels:
            raise InputError("There is no label to write: the model replied and called no tool.")
        labels.write_text("".join(f"{label.model_dump_json()}\n" for label in first.labels))
        typer.echo(f"Labels written to {labels}: {len(first.labels):,}.", err=True)


def replay(
    file: Annotated[Path, Argument(help="Logs, in any format that import reads.")],
    model: options.Model,
    base_url: options.BaseUrl = None,
    policy: Policies = None,
    k: options.K = None,
    tools: Annotated[Path | None, Option(help="A JSON list, for lines with no tools.")] = None,
    extract: options.Extract = None,
    read_only: options.ReadOnly = None,
    prose: options.Prose = None,
    escalate_below: options.EscalateBelow = None,
    limit: Limit = None,
    max_tokens: MaxTokens = None,
    seed: options.Seed = 0,
    yes: Annotated[bool, Option("--yes", help="Accept the cost without asking.")] = False,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Decide logged steps again, without running tools."""
    from agentguard.backtest import read_steps

    with needs_extra("envs", "Replaying"):
        from agentguard_envs.bench import replay
        from agentguard_envs.bench.runner import policy_of

    from agentguard.config import UNRECORDED, Config

    policies = list(map(policy_of, policy or ["auto"]))
    steps = read_steps(file, read_tools(tools) if tools else None)[:limit]
    cost = replay.estimate(steps, len(policies), k or Config().updated(config=config).sampling.k)
    options.accept(cost, yes, "Nothing was replayed: --limit makes it cheaper.")
    guard = options.guard(
        config,
        model=model,
        base_url=base_url,
        k=k,
        extract=extract,
        read_only=read_only,
        prose=options.prose(prose),
        escalate_below=escalate_below,
        max_tokens=max_tokens,
        seed=seed,
        **UNRECORDED,
    )
    report = replay.replay(steps, guard, policies, _progress)
    print(report.model_dump_json() if as_json else report)


def dyval(
    task: Annotated[
        str | None,
        Option(
            help="The kind of problem: arithmetic, linear-equation, boolean, deductive, abductive, "
            "reachability or max-sum-path."
        ),
    ] = None,
    level: Annotated[str, Option(help="How large the problems are, from D1 to D4.")] = "D1",
    n: Annotated[
        int | None,
        Option("-n", min=0, help="How many to write: 10 problems, or 3 variants of each sentence."),
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same problems.")] = 0,
    order: Annotated[
        str, Option(help="The order of a problem's lines: topological, reversed or random.")
    ] = "topological",
    prompt: Annotated[
        str | None,
        Option(
            help="How the answer is asked for: zero-shot (the default), chain-of-thought, "
            "few-shot or least-to-most."
        ),
    ] = None,
    extra_links: Annotated[int, Option(help="Give each operation this many more operands.")] = 0,
    distractors: Annotated[int, Option(help="Mix in this many unrelated small problems.")] = 0,
    unsolvable: Annotated[float, Option(help="The share of problems with no answer.")] = 0.0,
    fine_tuning: Annotated[
        bool, Option("--fine-tuning", help="Write each problem as a chat with a worked solution.")
    ] = False,
    vary: Annotated[
        Path | None,
        Option(
            help='In place of a task, reword the sentences of this file. Each line has a "text" '
            'and a "label", as JSON.'
        ),
    ] = None,
    model: Annotated[str | None, Option(help="The model that rewords, for --vary.")] = None,
    base_url: options.BaseUrl = None,
) -> None:
    """Write fresh reasoning problems, or reworded sentences, as JSON Lines."""
    if vary and model and not (task or fine_tuning):
        _write_variants(vary, model, base_url, 3 if n is None else n, seed)
        return
    if vary or model or not task:
        raise InputError("Give either --task for problems, or --vary and --model for sentences.")

    from agentguard_envs.dyval.problems import generate

    if fine_tuning and prompt not in (None, "chain-of-thought"):
        raise InputError("--fine-tuning writes a chain of thought: leave --prompt out.")
    for problem in generate(
        task,
        level,
        10 if n is None else n,
        seed=seed,
        order=order,
        prompt=prompt or "zero-shot",
        extra_links=extra_links,
        distractors=distractors,
        unsolvable=unsolvable,
    ):
        plain = {"prompt": problem.prompt, "answer": problem.answer}
        print(json.dumps({"messages": problem.as_chat()} if fine_tuning else plain))


def _write_variants(path: Path, name: str, base_url: str | None, n: int, seed: int) -> None:
    from agentguard.models import load_model

    with needs_extra("envs", "Rewording sentences"):
        from agentguard_envs.sentences import read_sentences, variants

    sentences, model = read_sentences(path), load_model(name, base_url)
    for sentence in sentences:
        sentence.variants = variants(sentence.text, model, n, seed)
        print(sentence.model_dump_json(), flush=True)


def data(
    env: Annotated[str, Argument(help="The benchmark: bash, bfcl, webshop or alfworld.")],
    to: Annotated[Path | None, Option(help="data/ENV by default.")] = None,
    mirror: Annotated[str | None, Option(help="A mirror of raw.githubusercontent.com.")] = None,
) -> None:
    """Get a benchmark's original data."""
    from agentguard_envs.downloads import HOST, download

    for line in download(env, to or Path("data", env), mirror or HOST):
        print(line)
