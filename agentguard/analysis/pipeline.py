"""The whole analysis: read, find goals, judge completion, join the guard's records, and save."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentguard.analysis import by_model, repository, statistics
from agentguard.analysis.completion.methods import Finishing
from agentguard.analysis.corpus import read_corpus
from agentguard.analysis.findings import findings_of
from agentguard.analysis.goals.discovery import Discovery
from agentguard.analysis.model_client import Asker
from agentguard.analysis.notes import notes_on
from agentguard.analysis.options import Options
from agentguard.analysis.results import Analysis
from agentguard.errors import InputError
from agentguard.models import load_model
from agentguard.store import Store, temporary_store
from agentguard.store.analyses import waiting_conversations
from agentguard.store.cache import Cache
from agentguard.store.totals import guard_totals


def analyze(
    source: Store | str | os.PathLike[str] | Iterable[str | Path], **options: Any
) -> Analysis:
    """Analyse files, or a store, which then keeps the results. It takes `Options`' fields."""
    chosen = Options(**options)
    if isinstance(source, Store):
        return analyze_store(source, chosen)
    with temporary_store() as store:
        paths = [Path(source)] if isinstance(source, str | os.PathLike) else source
        for fault in store.import_files(paths).faults:
            raise InputError(f"Cannot read {fault}. Import into a store to keep the good records.")
        return analyze_store(store, chosen, is_kept=False)


def analyze_store(
    store: Store, options: Options, only: Iterable[str] | None = None, is_kept: bool = True
) -> Analysis:
    """`only` names some of its conversations. A store that is not kept gets no results."""
    cache, known = Cache(store if is_kept else None), store.ids()
    ids = sorted(known if only is None else only)

    @functools.cache
    def asker() -> Asker:
        return Asker(load_model(options.model, options.base_url), cache, options.progress)

    store.set_outcomes(options.given_outcomes)
    waiting = waiting_conversations(store.database)
    corpus = read_corpus(store, ids, options)
    sides = statistics.sides(corpus.briefs, options.compare) if options.compare else None
    discovery = Discovery(corpus, options, cache, asker)
    finishing = Finishing(corpus, options, store, asker, waiting)
    if calls := discovery.calls() + finishing.calls():
        options.announce(f"This takes up to about {calls:,} calls to {asker().model.name}.")

    goals = repository.load_goals(store)
    found = discovery.update(goals, store.document("analysis") or {})
    completion, endings = finishing.judge()
    trees = by_model.trees_of(store, corpus.ids, found.assigned.ids, options, asker)

    totals = guard_totals(store.database)
    findings = findings_of(corpus.briefs, found, endings, totals, store.outcomes(), trees)
    summaries = statistics.summarise(goals.known, findings, corpus.briefs)
    comparison = statistics.compare(findings, summaries, *sides) if sides else None
    problems = [completion.problem] if completion.problem else []
    homes = dict.fromkeys(options.given_outcomes) | store.resolve(options.given_outcomes)
    notes = list(notes_on(findings, corpus.briefs, summaries, homes, trees))
    analysis = Analysis(
        created=time.time(),
        embedder=found.embedder,
        goal_method=str(options.goals),
        completion_method=options.completion,
        completion=statistics.completion_of(findings),
        completion_f1=completion.f1,
        stability=found.stability,
        notes=problems + [note.wording.format(note.quotation) for note in notes],
        alerts=statistics.alerts_of(summaries, comparison),
        comparison=comparison,
        goals=summaries,
        conversations=findings,
    )
    if is_kept and set(ids).issuperset(known):
        options.progress("Saving")
        unquoted = problems + [note.wording.format("") for note in notes]
        kept = analysis.model_copy(update={"notes": unquoted})
        repository.save(store, kept, goals, completion.model, found.fitted_on)
    elif is_kept:
        analysis.notes.append(
            "These are only some of the store's conversations, so it keeps no results."
        )
    return analysis
