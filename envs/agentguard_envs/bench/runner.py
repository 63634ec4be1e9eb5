"""Running policies and agents over an environment's tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, tee
from pathlib import Path
from typing import Any

from agentguard import Action, Decision, Guard, InputError, ModelError, Policy
from agentguard._internal.parallel import spread
from agentguard.models import Prompt
from agentguard.models.identity import name_of, version_of
from agentguard.models.protocol import stable_hash
from agentguard.risk.calibration import Label
from agentguard.selection import adaptive_sc, adaptive_soft_sc, as_policy
from agentguard_envs.base import Agent, TextEnv
from agentguard_envs.bench import trajectories
from agentguard_envs.bench.episodes import Row, is_cut_off, play
from agentguard_envs.bench.pool import PooledModel, SavedScorer, draw_pool
from agentguard_envs.bench.report import Report, summarise
from agentguard_envs.bench.saved_results import Saved

_SHAPE_THE_WORK = ("temperature", "max_tokens", "seed", "alpha", "max_nodes", "budget", "prose")
_IN_THE_KEY = {*_SHAPE_THE_WORK, "extract", "k", "base_url", "scorer", "scorer_url"} | {
    "store",
    "on_decision",
}
_TUNABLE: dict[str | None, Callable[[float], Policy]] = {
    "adaptive-sc": adaptive_sc,
    "adaptive-soft-sc": adaptive_soft_sc,
}


def policy_of(spec: Any) -> Policy:
    """Return the policy that `spec` names. It may end in a threshold, as in adaptive-sc:0.9."""
    name, _, threshold = spec.partition(":") if isinstance(spec, str) else (None, "", "")
    if name not in _TUNABLE or not threshold:
        return as_policy(spec)
    highest = 1 if name == "adaptive-sc" else math.inf
    with suppress(ValueError):
        if 0 < float(threshold) < highest:
            return replace(_TUNABLE[name](float(threshold)), name=spec)
    raise InputError(f"{spec!r} needs a number between 0 and {highest} after its colon.")


def benchmark(
    env: TextEnv,
    model: Any = None,
    policies: Sequence[Any] = (),
    *,
    k: int | Sequence[int] = 10,
    split: str = "test",
    limit: int | None = None,
    agents: Mapping[str, Agent] | None = None,
    save_to: Path | str | None = None,
    black_box: bool = False,
    ray: str | None = None,
    progress: Callable[[Sequence[str]], Iterable[str]] = iter,
    **settings: Any,
) -> Report:
    """Compare policies on a model, and your own `agents`, over the same tasks.

    `k` is the number of samples, or several numbers to plot success against. `limit` keeps only the
    first tasks of the split. Work is saved under `save_to`, so that a rerun resumes. `black_box`
    hides the model's log-probabilities from the policies. `ray` is the address of a cluster to run
    on. `progress` wraps the list of tasks, as tqdm does. `settings` go to the guard.
    """
    chosen = [] if model is None else list(map(policy_of, policies or env.paper_policies))
    names = [*(policy.name for policy in chosen), *(agents or ())]
    if not names or len(set(names)) < len(names):
        raise InputError("Give a model or agents, and give each policy and agent a different name.")
    if limit is not None and limit < 1:
        raise InputError(f"limit is {limit}: use 1 or more.")
    if black_box and env.max_steps > 1:
        raise InputError("black_box works on stored pools, which only single-turn tasks have.")
    if settings.get("budget") and env.max_steps == 1:
        raise InputError("One pool serves every policy, so a budget cannot apply: lower k.")
    if settings.get("scorer") and env.selects_trajectories:
        raise InputError(
            "Trajectories are scored by the model's own log-probabilities: drop the scorer."
        )
    tasks = env.tasks(split)[:limit]
    if not tasks:
        raise InputError(
            f"The {split} split of these {env.name} tasks is empty: check the split and options."
        )
    ks = sorted({k} if isinstance(k, int) else set(k))
    settings = {"seed": 0, "store": False, **env.guard_settings, **settings, "k": ks[0]}
    build = partial(_runner, env.recipe if ray and env.recipe else lambda: env, model, settings)
    named = {spec for spec in policies or env.paper_policies if isinstance(spec, str)}
    folder = Path(save_to).absolute() if save_to else None
    build = partial(build, chosen, named, ks, folder, black_box)
    rows: dict[tuple[str, int], list[Row]] = {}
    about = {"environment": env.name, "source": env.source, "split": split}
    missing: dict[str, list[str]] = {}
    jobs, again = tee(progress(tasks))
    for task, (models, lacks, found) in zip(again, spread(build, jobs, ray), strict=True):
        about |= models
        # Policies are graded on the worker, and agents on this machine.
        if lacks := lacks or (env.missing_programs(task) if agents else []):
            missing[task] = lacks
            continue
        for name, size, row in found:
            rows.setdefault((name, size), []).append(row)
        # An agent's code can change between runs, so its episodes are never reused.
        for name, agent in (agents or {}).items():
            rows.setdefault((name, ks[-1]), []).append(play(env, task, agent))
    if not rows:
        programs = ", ".join(sorted(set(chain(*missing.values()))))
        raise InputError(f"None of these tasks can be graded here: install {programs}.")
    pooled = env.max_steps == 1
    return summarise(
        rows, ks[-1], **about, pooled=pooled, black_box=black_box, missing_programs=missing
    )


def _runner(
    make_env: Callable[[], TextEnv],
    model: Any,
    settings: dict[str, Any],
    policies: list[Policy],
    named: set[str],
    ks: list[int],
    save_to: Path | None,
    black_box: bool,
) -> Callable[[str], tuple[dict[str, Any], list[str], list[tuple[str, int, Row]]]]:
    env, guard = make_env(), Guard(model, **settings).replace(k=ks[-1])
    names = {"model": name_of(guard.backend), "scorer": name_of(guard.scoring_backend)}
    # The folder's name is a digest of these values. Use them as the caller gave them, so that
    # folders from earlier releases are still found.
    sampling = guard.config.sampling
    depends_on = {name: settings.get(name, getattr(sampling, name)) for name in _SHAPE_THE_WORK}
    depends_on |= {"source": env.source, "extract": guard.config.sampling.extract}
    depends_on["model"] = version_of(guard.backend)
    depends_on["back end"] = type(guard.backend).__name__, str(getattr(guard.backend, "dtype", ""))
    depends_on["environment"] = type(env).__module__, type(env).__qualname__, env.max_steps
    saved = Saved(save_to, env.name, depends_on)
    # A saved episode is reused only if every setting that shaped it is part of its key.
    is_known = env.source != TextEnv.source and settings.keys() <= _IN_THE_KEY
    episodes = saved if is_known else Saved(None, env.name, {})
    scorer = version_of(guard.scoring_backend)
    run = _Run(env, guard, policies, named, ks, saved, episodes, scorer, black_box)

    def work(task: str) -> tuple[dict[str, Any], list[str], list[tuple[str, int, Row]]]:
        lacks = env.missing_programs(task)
        return names, lacks, [] if lacks else list(run.rows(task))

    return work


def _could_be_scored(decision: Decision) -> bool:
    return sum(candidate.count for candidate in decision.candidates) > 1


@dataclass
class _Run:
    env: TextEnv
    guard: Guard
    policies: list[Policy]
    named: set[str]
    """The policies given by name. Only these reuse episodes, as a custom policy may change."""
    ks: list[int]
    saved: Saved
    episodes: Saved
    scorer_version: str | None
    black_box: bool
    _identified: list[Any] = field(default_factory=list)

    def rows(self, task: str) -> Iterator[tuple[str, int, Row]]:
        if not self.policies:
            return
        if self.env.max_steps == 1:
            row_of = self._from_pool(task)
        else:
            row_of = partial(
                self._from_rollouts if self.env.selects_trajectories else self._played, task
            )
        for policy in self.policies:
            for k in self.ks:
                yield policy.name, k, row_of(policy, 1 if policy.greedy else k)

    def _identity(self, task: str) -> list[Any]:
        """Return a task's key. It includes the prompt, so an edited task gets no old results."""
        if self._identified[:1] != [task]:
            self._identified = [task, stable_hash(self.env.reset(options={"task": task})[0])]
        return self._identified

    def _from_pool(self, task: str) -> Callable[[Policy, int], Row]:
        env, guard, saved = self.env, self.guard, self.saved
        observation, notes = env.reset(options={"task": task})
        prompt = Prompt.checked(observation["messages"], observation["tools"])
        key = ["pool", *self._identity(task)]
        pool = saved.get(key)
        if pool is None or len(pool["samples"]) < guard.config.sampling.k:
            saved.put(key, pool := draw_pool(guard, prompt, task, guard.config.sampling.k, pool))
        assert guard.backend
        model = PooledModel(guard.backend, pool, self.black_box)
        scorer = guard.scoring_backend and SavedScorer(
            guard.scoring_backend, saved, ["score", self.scorer_version, key]
        )
        rewards: dict[str, float] = {}
        earlier = saved.get([*key, "rewards"]) or {}

        def reward_of(action: Action) -> float:
            # Each run grades again, since the answers or the machine's tools may have changed.
            spelled = action.model_dump_json(
                exclude={"source": True, "tool_calls": {"__all__": {"id"}}}
            )
            if spelled not in rewards:
                rewards[spelled] = play(env, task, lambda _: action)["reward"]
                saved.put([*key, "rewards"], earlier | rewards)
            return rewards[spelled]

        def row_of(policy: Policy, k: int) -> Row:
            deciding = guard.replace(model=model, scorer=scorer, policy=policy, k=k, retries=0)
            model.requests = 0
            decision = deciding.decide(prompt.messages, observation["tools"])
            if scorer and decision.basis == "votes" and _could_be_scored(decision):
                raise ModelError(f"The scorer failed on task {task}: see the warning above.")
            scores = [reward_of(candidate.action) for candidate in decision.candidates]
            count = sum(candidate.count for candidate in decision.candidates)
            used = [model.greedy] if policy.greedy else model.samples[:count]
            decision.schemas = {}  # The label is about the model, so it covers users' own tools.
            return Row(
                task=task,
                reward=scores[0],
                confidence=decision.confidence,
                samples=count,
                tokens=pool["prompt_tokens"] * model.requests
                + sum(len(s.tokens) or pool["tokens_each"] for s in used),
                seconds=pool["seconds"],
                notes=notes,
                basis=decision.basis,
                cut_off=is_cut_off(decision),
                label=Label.of(decision, scores[0] >= 1, task) if decision.guarded else None,
            )

        return row_of

    def _played(self, task: str, policy: Policy, k: int) -> Row:
        guard = self.guard.replace(
            policy=policy, k=k, seed=stable_hash(self.guard.config.sampling.seed, task)
        )
        key = ["episode", *self._identity(task), policy.name, k, self.scorer_version]
        episode = partial(play, self.env, task, self.env.agent_of(guard))
        return self.episodes.once(key, episode) if policy.name in self.named else episode()

    def _from_rollouts(self, task: str, policy: Policy, k: int) -> Row:
        identity = self._identity(task)

        def rollout(index: int | str) -> dict[str, Any]:
            seed = stable_hash(self.guard.config.sampling.seed, task, index)
            guard = self.guard.replace(
                policy="greedy" if policy.greedy else "soft-sc", k=1, alpha=None, seed=seed
            )
            stored: dict[str, Any] = self.episodes.once(
                ["rollout", *identity, index], lambda: trajectories.roll_out(self.env, task, guard)
            )
            return stored

        return trajectories.choose(
            policy, [rollout("greedy")] if policy.greedy else map(rollout, range(k))
        )
