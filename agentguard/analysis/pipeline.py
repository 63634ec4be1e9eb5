"""The whole analysis: read, find goals, judge completion, find failures, and save."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from agentguard.analysis import repository
from agentguard.analysis.completion.methods import find_endings
from agentguard.analysis.corpus import read_corpus
from agentguard.analysis.failures.diagnosis import MOST_DIAGNOSIS_CALLS, diagnose, keep_causes
from agentguard.analysis.failures.outcome_model import FEWEST_OF_EACH
from agentguard.analysis.failures.stage import find_failures, ranked_issues
from agentguard.analysis.failures.trees import measure_trees
from agentguard.analysis.goals.discovery import GoalFinder
from agentguard.analysis.model_client import ModelClient
from agentguard.analysis.options import Options
from agentguard.analysis.results import Analysis
from agentguard.analysis.summary import comparison, statistics
from agentguard.analysis.summary.findings import findings_of
from agentguard.analysis.summary.notes import Note, notes_on
from agentguard.errors import InputError
from agentguard.messages import Json
from agentguard.store import Store, agents, temporary_store
from agentguard.store.cache import Cache
from agentguard.store.issues import conversation_times
from agentguard.store.outcomes import known_outcomes
from agentguard.store.totals import guard_totals
from agentguard.traces.conversation import instructs
from agentguard.triage.issues import Issue


def analyze(
    source: Store | str | os.PathLike[str] | Iterable[str | Path], **options: Any
) -> Analysis:
    """Find what users wanted in logged conversations, how often they got it, and what to fix.

    `source` is a store, which then keeps the results, or the paths of anything that
    `Store.import_files` reads. `options` are the fields of `Options`, such as `compare="v1,v2"`.
    """
    chosen = Options(**options)
    if isinstance(source, Store):
        return analyze_store(source, chosen)
    with temporary_store() as store:
        paths = [Path(source)] if isinstance(source, str | os.PathLike) else source
        for fault in store.import_files(paths, agent=chosen.agent).faults:
            raise InputError(f"Cannot read {fault}. Import into a store to keep the good records.")
        return analyze_store(store, chosen, is_kept=False)


def analyze_store(
    store: Store, options: Options, only: Iterable[str] | None = None, is_kept: bool = True
) -> Analysis:
    """Analyse a store's conversations, or those whose ids are in `only`.

    The results are saved if they cover the whole store. Pass `is_kept=False` for a temporary store:
    nothing is then saved, and the cache in the user's cache folder is used.
    """
    stored_ids = store.ids()
    ids = sorted(store.ids(agent=options.agent) if only is None else only)
    cache = Cache(store if is_kept else None)
    client = ModelClient(options, cache)
    store.set_outcomes(options.outcomes)
    with store.database.transaction() as connection:
        outcomes = known_outcomes(connection)

    corpus = read_corpus(store, ids, options, len(outcomes) >= 2 * FEWEST_OF_EACH)
    sides = comparison.sides(corpus.briefs, options.compare) if options.compare else None
    finder = GoalFinder(corpus, options, cache, client)
    calls = finder.most_calls() + (len(corpus.ids) if options.completion == "judge" else 0)
    if calls := calls + MOST_DIAGNOSIS_CALLS * options.judges_causes:
        options.announce(f"This takes up to about {calls:,} calls to {client.model.name}.")

    catalog = repository.load_goals(store)
    found = finder.update(catalog, store.document("analysis") or {})
    completion, endings = find_endings(store, corpus, options, client)
    trees = measure_trees(store, corpus.ids, found.assigned.ids, options, client)

    totals = guard_totals(store.database, options.agent)
    goals = found.assigned.ids.tolist()
    failures = find_failures(store, corpus, goals, endings, totals, outcomes, options)
    findings = findings_of(corpus.briefs, found, endings, failures.risks, totals, outcomes, trees)
    summaries = statistics.summarise(catalog.known, findings, corpus.briefs)
    names = {goal.id: goal.name for goal in summaries}
    issues = ranked_issues(failures, findings, conversation_times(store.database), names)
    compared = comparison.compare(findings, summaries, *sides) if sides else None
    outcome_ids = dict.fromkeys(options.outcomes) | store.resolve(options.outcomes)
    notes = [Note(completion.problem)] if completion.problem else []
    notes += notes_on(findings, corpus.briefs, summaries, outcome_ids, trees)
    keep_causes(issues, store)
    if options.judges_causes:
        options.progress("Judging causes")
        notes += map(Note, diagnose(issues, store, client))
    analysis = Analysis(
        created=time.time(),
        embedder=found.embedder,
        goal_method=str(options.goals),
        completion_method=options.completion,
        completion=statistics.completion_of(findings),
        completion_f1=completion.f1,
        stability=found.stability,
        notes=[note.wording.format(note.quotation) for note in notes],
        alerts=comparison.alerts_of(summaries, compared),
        comparison=compared,
        goals=summaries,
        conversations=findings,
        risk_method=failures.risks.method,
        issues=issues,
        transcripts=_transcripts(store, issues),
    )
    has_others = options.agent and agents.names(store.database) != [options.agent]
    if is_kept and set(ids).issuperset(stored_ids) and not has_others:
        options.progress("Saving")
        unquoted = [note.wording.format("") for note in notes]
        kept = analysis.model_copy(update={"notes": unquoted})
        repository.save(
            store, kept, catalog, completion.model, found.fitted_on, failures.occurrences
        )
    elif is_kept:
        analysis.notes.append(
            "These are only some of the store's conversations, so the results are not saved."
        )
    return analysis


def _transcripts(store: Store, issues: Sequence[Issue]) -> dict[str, list[Json]]:
    """Return the messages of the examples that the HTML report shows.

    A report is made to be passed on, so the text of the system prompt is left out of it.
    """
    ids = (e.conversation for issue in issues[: Analysis.reported_issues] for e in issue.examples)
    hidden = {"content": "(The instructions are left out.)"}
    return {
        conversation.id: [m | hidden if instructs(m) else m for m in conversation.messages]
        for conversation in store.conversations(ids)
    }
