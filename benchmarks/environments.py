"""How fast the environments are, and how closely they agree with the originals."""

import argparse
import gzip
import json
import os
import resource
import tarfile
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path

from harness import DATA, alone, machine, median_of, table, timed

from agentguard_envs import make
from agentguard_envs.dyval import TASKS, generate
from agentguard_envs.dyval.problems import LEVELS

# Four need a network, and upstream's quoting cut the last one's gold command short.
NOT_COMPARABLE = {"2:49", "4:1", "4:12", "4:19", "3:33"}


def lines(path):
    with gzip.open(path) as file:
        return list(map(json.loads, file))


def dyval(args):
    def rate(task, level):
        started = time.process_time()
        count = sum(1 for _ in generate(task, level, 2000))
        return f"{count / (time.process_time() - started):,.0f}"

    rows = [[task, *(rate(task, level) for level in LEVELS)] for task in TASKS]
    table(["problems a second, n=2,000", *LEVELS], rows, name="dyval-speed")


def bash(args):
    env = make("bash", data=args.data / "bash")
    agreed, seconds, trivial = [], [], []
    for run in lines(args.data / "bash" / "recorded_runs.jsonl.gz"):
        task = f"{run['fs']}:{run['index']}"
        if run["model"] != "gpt-4" or task in NOT_COMPARABLE or not run["rewards"]:
            continue
        if env.missing_programs(task):
            continue
        resetting, (_, info) = timed(env.reset, options={"task": task})
        stepping, result = timed(env.step, run["actions"][0])
        seconds.append((resetting + stepping) * 1000)
        agreed.append(result[4]["success"] == (run["rewards"][0] == 1))
        trivial += [task] * info["trivial"]
        if args.verbose and not agreed[-1]:
            print(task, result[1], run["rewards"][0], run["actions"][0], "|", env._tasks[task].gold)
    rows = [
        ["GPT-4's first commands that are graded as recorded", f"{sum(agreed)} of {len(agreed)}"],
        ["tasks that doing nothing passes", len(trivial)],
        ["a reset, with the reference command, and one step", median_of(seconds, " ms", 0)],
    ]
    table(["Bash", ""], rows, name="environment-bash")


def webshop(args):
    catalogue = make("webshop", data=args.data / "webshop").catalogue
    cases = lines(args.data / "webshop" / "lucene_top50.jsonl.gz")
    agreed = sum(catalogue.search(case["query"])[0].asin == case["hits"][0][0] for case in cases)
    seconds, env = timed(make, "webshop", products=args.products, difficulty=3)
    queries = [env.goal(task).instruction for task in env.tasks()]
    searches = median_of(
        (timed(env.catalogue.search, query)[0] * 1000 for query in queries), " ms", 0
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    rows = [
        ["searches whose first hit is the original's", f"{agreed} of {len(cases)}"],
        [f"indexing {args.products:,} generated products", f"{seconds:.0f} s, {peak:.1f} GiB"],
        [f"one search among them, n={len(queries)}", searches],
    ]
    table(["WebShop", ""], rows, name="environment-webshop")


def alfworld(args):
    games, won = lines(args.data / "alfworld" / "unseen_walkthroughs.jsonl.gz"), 0
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(args.data / "alfworld" / "valid_unseen.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        with closing(make("alfworld", data=folder)) as env:
            for game in games:
                env.reset(options={"task": game["game"].removesuffix("/game.tw-pddl")})
                won += [env.step(step["action"])[1] for step in game["steps"]][-1]
    rows = [["stored walkthroughs that win", f"{won:.0f} of {len(games)}"]]
    table(["ALFWorld", ""], rows, name="environment-alfworld")


def main():
    parts = {part.__name__: part for part in (dyval, bash, webshop, alfworld)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--products", type=int, default=1_180_000)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for name in args.only:
            # DyVal is timed by the processor time that it uses, and ALFWorld is not timed.
            with nullcontext() if name in ("dyval", "alfworld") else alone():
                parts[name](args)


if __name__ == "__main__":
    main()
