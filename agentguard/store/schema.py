"""The tables. A change here needs a migration, and a test holds the two together."""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0003"


class Document(TypeDecorator[Any]):
    """JSON as bytes, since PostgreSQL's own types refuse the NUL that tool output can hold."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> bytes | None:
        return (
            None
            if value is None
            else json.dumps(value, separators=(",", ":"), default=str).encode()
        )

    def process_result_value(self, value: Any, dialect: Any) -> Any:
        return None if value is None else json.loads(value)


metadata = MetaData()

turn = Table("turn", metadata, Column("id", Integer, primary_key=True, autoincrement=False))
"""Locks: a SQLite writer updates the row 1, and a PostgreSQL writer adds a row a conversation."""

conversations = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),  # When it ended or, failing that, was stored.
    Column("started", Double),
    Column("ended", Double),
    Column("named", Boolean, nullable=False),  # False while it goes by a trace's id.
    Column("version", Text),
    Column("size", Integer, nullable=False),
    Column("opening", Text, nullable=False),
    Column("tip", Document),  # Its latest recorded step: see appending.py.
    Index("conversations_by_time", "time", "id"),
)

transcripts = Table(
    "transcripts",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("messages", Document, nullable=False),
    Column("extras", Document, nullable=False),
    Column("steps", Document),
)

appended = Table(
    "appended",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("messages", Document, nullable=False),
    Column("extras", Document, nullable=False),
    Column("steps", Document, nullable=False),
)
"""What each step has added to a conversation since its transcript was last written."""

deletions = Table(
    "deletions",
    metadata,
    Column("id", Text, primary_key=True),  # A hash of the conversation's id.
    Column("time", Double, nullable=False),  # By the database's clock.
)
"""Recent deletions, so that a step which was still queued does not bring its conversation back."""

links = Table(
    "links",
    metadata,
    Column("key", Text, primary_key=True),  # Its kinds are in links.py and suffixes.py.
    Column("conversation", Text, primary_key=True, index=True),
    Column("time", Double, nullable=False),
    Index("links_by_time", "key", "time"),
)

decisions = Table(
    "decisions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("guarded", Boolean, nullable=False),
    Column("escalate", Boolean, nullable=False),
    Column("confidence", Double),
    Column("body", Document, nullable=False),
    Column("agent", Text),
    Index("decisions_by_conversation", "conversation", "guarded", "escalate", "confidence"),
    Index("decisions_by_agent", "agent", "time", "conversation"),
    Index("decisions_escalated", "escalate", "time", "conversation"),
)

hours = Table(
    "hours",
    metadata,
    Column("hour", Integer, primary_key=True, autoincrement=False),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("decisions", "guarded", "escalations", "measured", "samples", "tokens")
    ),
    *(Column(name, Double, nullable=False) for name in ("confidence", "seconds")),
)
"""Running totals, which hold nothing personal and outlive their conversations."""

profiles = Table(
    "profiles",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # A hash of the body.
    Column("body", Document, nullable=False),
)
"""What the guard did in a step, without the step's content: see profiles.py."""

daily_steps = Table(
    "daily_steps",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("agent", Text, primary_key=True),  # Empty for an agent that has no name.
    Column("profile", BigInteger, primary_key=True, autoincrement=False),
    Column("steps", BigInteger, nullable=False),
    Column("audits", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
)
"""The report's totals. Like `hours`, they and `daily_tokens` outlive their conversations."""

daily_tokens = Table(
    "daily_tokens",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("agent", Text, primary_key=True),
    Column("observed", Boolean, primary_key=True),
    Column("payer", Text, primary_key=True),  # "agent", "guard" or "both".
    Column("model", Text, primary_key=True),
    Column("basis", Text, primary_key=True),  # What is known: "stated" cost, "tokens" or "nothing".
    Column("size", Integer, primary_key=True, autoincrement=False),  # See daily_totals.SIZE_STEP.
    Column("requests", BigInteger, nullable=False),
    *(
        Column(f"{kind}_tokens", BigInteger, nullable=False)
        for kind in ("prompt", "completion", "cached", "cache_write")
    ),
    Column("cost", Double, nullable=False),
)

uncounted = Table("uncounted", metadata, Column("id", Text, primary_key=True))
"""The decisions from before the daily totals were kept, until a report has counted them."""

reviews = Table(
    "reviews",
    metadata,
    Column("id", Text, primary_key=True),  # The decision's.
    Column("conversation", Text, index=True),
    Column("created", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("deadline", Double),
    Column("source", Text),
    Column("request", Text, index=True),
    Column("history", Text, index=True),
    Column("user_turns", Integer),
    Column("holder", Text),  # The held request that gets the verdict.
    Column("claims", Document),  # When each part of acting on it was taken up.
    Column("sampled", Boolean, nullable=False),
    Column("correct", Boolean),
    Column("reviewer", Text),
    Column("decided", Double),
    Column("verdict", Document),
    Column("decision", Document, nullable=False),
    Column("waiting", Document),  # What may yet run, unmasked, until it is delivered or closed.
    Column("context", Document),
    Column("agent", Text),
    Column("turn", Text, index=True),  # The same for every request until the user speaks again.
    Column("turned_down", Document),
    Column("observed_correct", Boolean),
    Column("outcome", Text),
    Column("why", Text),
    Column("results", Document),
    Column("wake_at", Double, index=True),  # When a worker should next wake the paused run.
    Column("resume", Document),  # What that worker needs, unmasked, until the run is woken.
    Column("profile", BigInteger, index=True),
    Column("answer", Text),  # The verdict in short: see reviews/answers.py.
    Index(
        "reviews_for_report",
        *("created", "profile", "agent", "status", "answer", "sampled", "correct"),
        *("observed_correct", "decided", "deadline", "source", "reviewer"),
    ),
    Index("reviews_by_agent", "agent", "conversation"),
    Index("reviews_by_status", "status", "created"),
    Index("reviews_by_label_time", "sampled", "decided"),
    Index("reviews_by_label", "status", "correct", "observed_correct", "outcome", "conversation"),
    Index("reviews_sampled", "sampled", "correct", "created"),
)

outcomes = Table(
    "outcomes",
    metadata,
    # The id that was given, masked: its conversation may yet arrive, be masked or join another.
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("success", Boolean, nullable=False),
    Column("conversation", Text, index=True),  # Set on the outcome that counts: see outcomes.py.
    Index("outcomes_by_success", "success", "conversation"),
)

search_entries = Table(
    "search_entries",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("conversation", Text, nullable=False, index=True),
    Column("time", Double, nullable=False),
    Index("search_entries_by_time", "time", "conversation"),
)
"""The indexed conversations. Their words are in `search_terms`, which only the migration defines,
because that table differs between the two kinds of database. See search.py."""

unindexed = Table("unindexed", metadata, Column("conversation", Text, primary_key=True))
"""The conversations that have changed since they were indexed for search."""

imported_agents = Table(
    "imported_agents",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("conversation", Text, primary_key=True, index=True),
)
"""Whose each imported conversation is. A recorded one has its agent in its decisions."""

reviewers = Table(
    "reviewers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token_hash", Text, nullable=False, index=True),
    Column("created", Double, nullable=False),
)

goals = Table(
    "goals",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("renamed", Boolean, nullable=False),
    Column("merged_into", Integer),
    Column("shape", Document, nullable=False),
)

findings = Table(
    "findings",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("goal", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("body", Document, nullable=False),
    Column("success", Boolean),  # A copy of the conversation's outcome: see outcomes.py.
    Index("findings_by_goal", "goal", "status", "time", "conversation", "success"),
    Index("findings_by_status", "status", "time", "conversation"),
    Index("findings_by_conversation", "conversation", "goal", "time", "success"),
)

issues = Table(
    "issues",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", Document, nullable=False),
)
"""The recurring problems that the last analysis found."""

occurrences = Table(
    "occurrences",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("issue", Text, primary_key=True),
    Column("message", Integer, nullable=False),  # The index of the message that shows the issue.
    Column("weight", Double, nullable=False),  # The share of a failure that it accounts for.
    Index("occurrences_by_issue", "issue", "weight", "conversation"),
)
"""Where each issue occurs."""

settings = Table(
    "settings",
    metadata,
    Column("agent", Text, primary_key=True),  # Empty for an agent that has no name.
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("created", Double, nullable=False),
    Column("author", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("body", Document, nullable=False),
)
"""Each agent's history of live settings. A row is never changed."""

documents = Table(
    "documents",
    metadata,
    Column("name", Text, primary_key=True),
    Column("body", Document, nullable=False),
)

cache = Table(
    "cache",
    metadata,
    Column("key", Text, primary_key=True),
    Column("conversation", Text, index=True),
    Column("value", LargeBinary, nullable=False),
)
