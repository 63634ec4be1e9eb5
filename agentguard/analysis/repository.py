"""Loading the goals of earlier analyses from a store, and saving this analysis there."""

from __future__ import annotations

from collections.abc import Iterable

from agentguard.analysis.completion.learned import EndingModel
from agentguard.analysis.goals.catalog import Goal, GoalCatalog
from agentguard.analysis.results import Analysis
from agentguard.store import Store, analyses
from agentguard.store.issues import Occurrence
from agentguard.triage.issues import Pattern


def load_goals(store: Store) -> GoalCatalog:
    """Return the goals that earlier analyses of the store found."""
    known = [Goal.from_row(row) for row in analyses.goal_rows(store.database)]
    return GoalCatalog(known, analyses.held_goals(store.database))


def save(
    store: Store,
    analysis: Analysis,
    goals: GoalCatalog,
    endings: EndingModel | None,
    fitted_on: int,
    occurrences: Iterable[Occurrence],
) -> None:
    """Save an analysis, with the goals and the model of endings that later ones start from.

    `fitted_on` is how many conversations there were when all the goals were last found afresh.
    """
    # The summary must hold no user's words, since it stays when a conversation is deleted.
    with_words = dict.fromkeys(("conversations", "alerts", "comparison", "issues"), True)
    summary = analysis.model_dump(
        mode="json", exclude={**with_words, "goals": {"__all__": {"examples", "name", "topic"}}}
    )
    documents = {"analysis": summary | {"fitted_on": fitted_on}}
    if endings:
        documents["endings"] = endings.to_json()
    findings = (finding.model_dump() for finding in analysis.conversations)
    patterns = {issue.id: Pattern.model_validate(issue.model_dump()) for issue in analysis.issues}
    rows = map(Goal.to_row, goals.known)
    analyses.save_analysis(store.database, rows, findings, documents, patterns, occurrences)
