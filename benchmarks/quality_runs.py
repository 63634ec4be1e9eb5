"""Draw the samples that `policies.py` and `auto_policy.py` compare the policies on.

python benchmarks/quality_runs.py                              # The published runs.
python benchmarks/quality_runs.py SmolLM3-3B/bash=150 ...      # MODEL/BENCHMARK=TASKS

This takes hours, so stop it when you like: a rerun resumes. The runs take turns, and each goes
through its test split in a fixed shuffled order. So what is finished is always a fair sample.
"""

import atexit
import json
import shutil
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, cached_property

from harness import DATA, RESULTS, Log

from agentguard import Guard
from agentguard._internal.flow import run as complete
from agentguard.models import Capabilities, Prompt
from agentguard.models.protocol import stable_hash
from agentguard_envs import benchmark, make
from agentguard_envs.bench.pool import PooledModel, draw_pool
from agentguard_envs.bench.saved_results import Saved

MODELS = {
    "SmolLM2-1.7B": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", {}),
    "SmolLM3-3B": ("HuggingFaceTB/SmolLM3-3B", {"enable_thinking": False}),
}
"""Each model's name on the Hugging Face Hub, and its `template_options`."""

BENCHMARKS = {
    "bfcl": ("BFCL, a tool fits", {"data": DATA / "bfcl", "categories": "simple,multiple"}),
    "bfcl-irrelevance": (
        "BFCL, no tool fits",
        {"data": DATA / "bfcl", "categories": "irrelevance"},
    ),
    "bfcl-parallel": ("BFCL, several calls", {"data": DATA / "bfcl", "categories": "parallel"}),
    "bash": ("Bash", {"data": DATA / "bash"}),
    "dyval-d1": ("DyVal D1", {"difficulty": 1, "prompt": "zero-shot"}),
    "dyval-d2": ("DyVal D2", {"difficulty": 2, "prompt": "zero-shot"}),
    "webshop-easiest": ("WebShop, easiest", {"difficulty": 1, "page_size": 3}),
    "webshop": ("WebShop", {"data": DATA / "webshop", "page_size": 3}),
    "alfworld-easiest": ("ALFWorld, easiest", {"difficulty": 1}),
    "alfworld": ("ALFWorld", {"data": RESULTS / "alfworld"}),
}
"""Each benchmark's title and options. Its name begins with that of its environment."""

PLAN = {
    "SmolLM2-1.7B/bfcl": 450,
    "SmolLM2-1.7B/bfcl-irrelevance": 160,
    "SmolLM2-1.7B/dyval-d2": 210,
    "SmolLM3-3B/bfcl": 120,
    "SmolLM3-3B/bash": 90,
    "SmolLM3-3B/dyval-d1": 140,
    "SmolLM3-3B/webshop-easiest": 24,
    "SmolLM3-3B/alfworld-easiest": 24,
}
"""How many tasks each run takes. The runs advance in these proportions."""

EPISODE_K = 5
_ENVIRONMENTS = ExitStack()
atexit.register(_ENVIRONMENTS.close)


class LazyModel:
    """A local model with 8-bit weights, loaded only when a sample is not saved already."""

    dtype = "int8"
    capabilities = Capabilities(remote=False, trees=True)

    def __init__(self, name, template_options):
        self.name, self.template_options = name, template_options
        self.draws = {}

    @cached_property
    def loaded(self):
        from agentguard.models.local import LocalModel

        options = self.template_options
        return LocalModel(
            self.name, dtype=self.dtype, template_options=options, cache_bytes=1 << 30
        )

    def sample(self, request):
        # In an episode the policies send the same seeded requests until one acts differently.
        asked = request.prompt.messages, request.prompt.tools.definitions, request.prefix
        key = repr((asked, request.n, request.seed_of(0), request.temperature, request.alpha))
        if key not in self.draws:
            self.draws[key] = self.loaded.sample(request)
        return self.draws[key]


@cache
def model_of(name):
    return LazyModel(*MODELS[name])


@cache
def env_of(name):
    kind, options = name.partition("-")[0], BENCHMARKS[name][1]
    for archive in (DATA / kind).glob("*.tar.xz") if "data" in options else ():
        shutil.unpack_archive(archive, options["data"])
    return _ENVIRONMENTS.enter_context(closing(make(kind, **options)))


@dataclass(frozen=True)
class Run:
    """One model on one split of one benchmark."""

    model: str
    benchmark: str
    split: str = "test"

    @property
    def env(self):
        return env_of(self.benchmark)

    @property
    def title(self):
        return BENCHMARKS[self.benchmark][0]

    @property
    def folder(self):
        return RESULTS / "pools" / self.model / self.benchmark

    @property
    def policies(self):
        """Greedy decoding, voting and Soft-SC as the paper sets them here, and `auto`."""
        return [*self.env.paper_policies[:3], "auto"]

    def finished(self):
        """Return the tasks that have been sampled."""
        return [row["task"] for row in Log("quality-runs").rows(**vars(self))]

    def report(self, tasks, policies=None, **settings):
        """Compare policies on these tasks, and draw any samples that are not saved."""
        return benchmark(
            self.env,
            model_of(self.model),
            policies or self.policies,
            k=10 if self.env.max_steps == 1 else EPISODE_K,
            split=self.split,
            save_to=self.folder,
            progress=lambda _: tasks,
            **settings,
        )

    def prompt(self, task):
        seen, _ = self.env.reset(options={"task": task})
        return Prompt.checked(seen["messages"], seen["tools"], conversation_id=task)

    def pool(self, task):
        """Return the saved samples of a single-turn task."""
        settings = max(self.folder.glob("*/settings.json"), key=lambda path: path.stat().st_mtime)
        saved = Saved(self.folder, self.env.name, json.loads(settings.read_text()))
        return saved.get(["pool", task, stable_hash(self.env.reset(options={"task": task})[0])])

    def decide(self, task, **settings):
        """Return a guard's decision on a single-turn task, and whether its action is right."""
        guard = Guard(RetryingModel(self, task), store=False, **self.env.guard_settings | settings)
        decision = complete(guard.step(self.prompt(task))).decision
        return decision, self.env.step(decision.action)[1] >= 1

    def sample(self, task):
        started = time.process_time()
        # One pool serves every policy on a single-turn task, so one policy is enough to draw it.
        self.report([task], ["greedy"] if self.env.max_steps == 1 else None)
        if self.env.name == "bfcl":
            self.decide(task)  # If the guard sends the action back, this draws the retry.
        model_of(self.model).draws.clear()
        Log("quality-runs").add(**vars(self), task=task, seconds=time.process_time() - started)


class RetryingModel(PooledModel):
    """Answers a task from its pool, and a retry from the real model, whose answer is then saved."""

    def __init__(self, run, task):
        super().__init__(model_of(run.model), run.pool(task), black_box=False)
        self._run, self._task, self._opening = run, task, len(run.prompt(task).messages)

    def sample(self, request):
        prompt, model = request.prompt, model_of(self._run.model)
        if len(prompt.messages) == self._opening:
            return super().sample(request)

        def draw():
            guard = Guard(model, seed=0, store=False, **self._run.env.guard_settings)
            return draw_pool(guard, prompt, self._task, guard.config.sampling.k, None)

        saved = Saved(self._run.folder / "retries", "retries", {})
        # The key leaves out the messages, since the ids of their calls are random.
        pool = saved.once([self._task, len(prompt.messages)], draw)
        return PooledModel(model, pool, black_box=False).sample(request)


def finished_runs(split):
    """Return the runs that have finished any task of a split."""
    runs = (Run(model, name, split) for model in MODELS for name in BENCHMARKS)
    return [run for run in runs if run.finished()]


def sample(plan):
    """Sample the first tasks of each run, always advancing the run that is furthest behind."""
    turns = [
        (index / count, run, task)
        for run, count in plan.items()
        for index, task in enumerate(run.env.tasks(run.split)[:count])
    ]
    for _, run, task in sorted(turns, key=lambda turn: turn[0]):
        if task not in run.finished() and not run.env.missing_programs(task):
            run.sample(task)


if __name__ == "__main__":
    wanted = dict(argument.split("=") for argument in sys.argv[1:]) or PLAN
    sample({Run(*name.split("/")): int(count) for name, count in wanted.items()})
