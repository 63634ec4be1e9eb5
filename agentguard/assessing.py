"""From a ranked pool to a decision: the response tree, the confidences and the rules."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agentguard._internal.flow import Flow, perform
from agentguard.models import Draw, Prompt, Request, Sample
from agentguard.risk import Candidate, Decision, Rules, Usage
from agentguard.risk.calibration import Setup, Watch
from agentguard.risk.checks import objection
from agentguard.sampling import Pool
from agentguard.selection import Reader, group
from agentguard.traces.conversation import digest
from agentguard.uncertainty import ResponseTree
from agentguard.uncertainty.confidence import argument_confidences, confidence
from agentguard.uncertainty.growth import grow_tree

logger = logging.getLogger("agentguard")

_LONG_ARGUMENT_WORDS = 4

OnTree = Callable[[ResponseTree], object]


def watching(
    on_tree: OnTree | None, request: Request, reader: Reader
) -> Callable[[list[Sample]], None] | None:
    """Turn a back end's progress into trees for the user's callback."""
    alpha, root = request.alpha, len(request.prefix)
    if on_tree is None or alpha is None:
        return None

    def on_paths(paths: list[Sample]) -> None:
        tree = grow_tree(paths, reader, alpha, request.max_nodes, root=root, conditional=root > 0)
        notify(on_tree, tree)

    return on_paths


def notify(callback: Callable[[Any], object] | None, value: object) -> None:
    """Watching never breaks the agent."""
    try:
        if callback:
            callback(value)
    except Exception:
        logger.exception("A callback failed, and the step went on")


def explore(pool: Pool, on_tree: OnTree | None) -> Flow[ResponseTree | None]:
    """The response tree. A back end that did not grow it with the samples is asked for it."""
    request, alpha, chosen = pool.request, pool.request.alpha, pool.chosen
    if alpha is None or pool.basis != "logprobs" or chosen.layout is None:
        return None
    root = chosen.tokens_in((chosen.layout.start,) * 2).start if chosen.after_thought else 0
    prefix, hidden = chosen.sample.tokens[:root], chosen.sample.hidden_thoughts
    thought = [token.id for token in prefix]

    def share_the_thought(samples: list[Sample]) -> list[Sample]:
        return [s for s in samples if [token.id for token in s.tokens[:root]] == thought]

    known = [chosen.sample] if hidden else share_the_thought([p.sample for p in pool.proposals])
    draw = pool.first_draw if pool.first_draw and pool.first_draw.paths and not root else None
    abilities = pool.model.capabilities
    worth_asking = not abilities.remote or pool.rules.guards(chosen)
    if not draw and abilities.trees and worth_asking and request.meter.affordable(1):
        request = replace(request, n=0, prefix=prefix, known=known, stream=False)
        request.on_paths = watching(on_tree, request, pool.reader)
        try:
            draw = yield from perform(pool.model.sample, request)
        except Exception as error:
            logger.warning("The tree is built from the samples alone after %r", error)
        if draw and not root:
            pool.rank(draw)
    draw = draw or Draw([])
    tree = grow_tree(
        share_the_thought(draw.paths or []) + known,
        pool.reader,
        alpha,
        request.max_nodes,
        root=root,
        cut=draw.cut,
        partial=draw.paths is None,
        conditional=hidden or root > 0,
    )
    notify(on_tree, tree)
    return tree


def assess(pool: Pool, tree: ResponseTree | None) -> Decision:
    """The decision for the pool's chosen action, before the rules are applied."""
    chosen, mass, samples, meter = pool.chosen, pool.mass, len(pool.voters), pool.request.meter
    candidates = [
        Candidate(
            action=option.action,
            count=option.count,
            score=score,
            confidence=confidence(option, samples, mass),
            problem=option.best.problem,
        )
        for option, score in pool.ranked
    ]
    return Decision(
        conversation_id=pool.request.prompt.conversation_id,
        model=pool.model.name,
        policy=pool.policy.name,
        action=chosen.action,
        candidates=candidates,
        confidence=candidates[0].confidence,
        argument_confidence=argument_confidences(chosen, pool.voters, pool.reader, mass),
        basis=pool.basis,
        tree=tree,
        usage=Usage(
            requests=meter.requests,
            samples=pool.drawn,
            tokens=meter.tokens,
            prompt_tokens=meter.prompt_tokens,
            completion_tokens=meter.completion_tokens,
            seconds=time.monotonic() - meter.started,
        ),
    )


def second_look(
    decision: Decision, prompt: Prompt, rules: Rules, checks: Sequence[Any], watch: Watch | None
) -> Flow[None]:
    """What a guarded action must pass besides its threshold: a calibration's terms and checks."""
    action, writes = decision.action, rules.writes(decision.action)
    calls = [action.tool_calls[index] for index in writes]
    known = prompt.tools.schemas
    decision.schemas = {c.name: digest(known[c.name])[:12] for c in calls if c.name in known}
    reason = None
    if watch and decision.candidates[0].problem is None:
        if mismatch := watch.calibration.mismatch(Setup.of(decision)):
            reason = f"{mismatch}, so its promise does not cover this step."
        else:
            decision.p_correct = watch.calibration.p_correct(decision.confidence)
    is_waiting = decision.escalate and set(writes) <= set(decision.calls_to_review)
    if not reason and not is_waiting and (calls or action.source):
        only_writes = action.model_copy(update={"tool_calls": calls})
        reason = yield from objection(checks, prompt.messages, only_writes)
    if reason:
        decision.escalate, decision.pinned, decision.reason = True, True, reason
        decision.calls_to_review = sorted({*writes, *decision.calls_to_review})
    if watch:
        watch.see(decision)


def only_wording(pool: Pool) -> tuple[str, str] | None:
    """The tool and long argument whose wording alone keeps the step below its threshold."""
    chosen = pool.chosen
    for call in chosen.action.tool_calls:
        declared = pool.reader.prose.get(call.name, ())
        for name, value in call.arguments.items():
            is_long = isinstance(value, str) and len(value.split()) >= _LONG_ARGUMENT_WORDS
            if not is_long or name in declared:
                continue
            reader = replace(pool.reader, prose={**pool.reader.prose, call.name: {*declared, name}})
            drawn = (reader.read(proposal.sample) for proposal in pool.proposals)
            options = group(drawn, [reader.read(chosen.sample)])
            key = reader.read(chosen.sample).key
            option = next(option for option in options if option.best.key == key)
            without = confidence(option, len(pool.voters), pool.masses(reader))
            if not pool.rules.falls_short(chosen, without):
                return call.name, name
    return None
