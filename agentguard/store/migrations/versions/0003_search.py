"""Add full-text search, and list conversations by their outcome."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_SEARCH_TERMS = {
    "sqlite": [
        "CREATE VIRTUAL TABLE search_terms USING "
        "fts5(terms, tokenize=ascii, detail=none, columnsize=0)",
        "CREATE TRIGGER search_entry_deleted AFTER DELETE ON search_entries "
        "BEGIN DELETE FROM search_terms WHERE rowid = old.id; END",
    ],
    "postgresql": [
        "CREATE TABLE search_terms ("
        "rowid bigint PRIMARY KEY REFERENCES search_entries ON DELETE CASCADE, terms tsvector)",
        "CREATE INDEX search_terms_by_term ON search_terms USING gin (terms)",
    ],
}


def upgrade() -> None:
    _add_report()
    _add_issues()
    op.add_column("outcomes", sa.Column("conversation", sa.Text))
    op.create_index("ix_outcomes_conversation", "outcomes", ["conversation"])
    op.create_index("outcomes_by_success", "outcomes", ["success", "conversation"])
    _add_search()


def _add_issues() -> None:
    op.add_column("findings", sa.Column("success", sa.Boolean))
    op.drop_index("findings_by_goal", "findings")
    by_goal = ["goal", "status", "time", "conversation", "success"]
    op.create_index("findings_by_goal", "findings", by_goal)
    by_conversation = ["conversation", "goal", "time", "success"]
    op.create_index("findings_by_conversation", "findings", by_conversation)
    by_label = ["status", "correct", "observed_correct", "outcome", "conversation"]
    op.create_index("reviews_by_label", "reviews", by_label)
    op.create_table(
        "issues",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "occurrences",
        sa.Column("conversation", sa.Text, primary_key=True),
        sa.Column("issue", sa.Text, primary_key=True),
        sa.Column("message", sa.Integer, nullable=False),
        sa.Column("weight", sa.Double, nullable=False),
    )
    op.create_index("occurrences_by_issue", "occurrences", ["issue", "weight", "conversation"])
    # The first release kept a conversation's outcome only inside the body of its finding.
    connection = op.get_bind()
    setting = sa.text("UPDATE findings SET success = :success WHERE conversation = :id")
    for id, body in connection.execute(sa.text("SELECT conversation, body FROM findings")).all():
        if (success := json.loads(bytes(body)).get("success")) is not None:
            connection.execute(setting, {"id": id, "success": success})


def _add_search() -> None:
    op.drop_index("conversations_by_time", "conversations")
    op.create_index("conversations_by_time", "conversations", ["time", "id"])
    op.create_table(
        "search_entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("conversation", sa.Text, nullable=False, index=True),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_index("search_entries_by_time", "search_entries", ["time", "conversation"])
    for statement in _SEARCH_TERMS[op.get_bind().dialect.name]:
        op.execute(statement)
    # The server indexes these later. Doing it here would lock out every agent meanwhile.
    op.create_table("unindexed", sa.Column("conversation", sa.Text, primary_key=True))
    op.execute("INSERT INTO unindexed SELECT id FROM conversations")


def _add_report() -> None:
    def key(name: str, kind: type[sa.types.TypeEngine[Any]]) -> sa.Column[Any]:
        return sa.Column(name, kind, primary_key=True, autoincrement=False)

    op.create_table(
        "profiles", key("id", sa.BigInteger), sa.Column("body", sa.LargeBinary, nullable=False)
    )
    op.create_table(
        "daily_steps",
        key("day", sa.Integer),
        key("agent", sa.Text),
        key("profile", sa.BigInteger),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("steps", "audits")),
        sa.Column("seconds", sa.Double, nullable=False),
    )
    tokens = [f"{kind}_tokens" for kind in ("prompt", "completion", "cached", "cache_write")]
    op.create_table(
        "daily_tokens",
        key("day", sa.Integer),
        key("agent", sa.Text),
        key("observed", sa.Boolean),
        *(key(name, sa.Text) for name in ("payer", "model", "basis")),
        key("size", sa.Integer),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("requests", *tokens)),
        sa.Column("cost", sa.Double, nullable=False),
    )
    op.create_table("uncounted", key("id", sa.Text))
    op.execute("INSERT INTO uncounted SELECT id FROM decisions")
    op.add_column("reviews", sa.Column("profile", sa.BigInteger))
    op.add_column("reviews", sa.Column("answer", sa.Text))
    op.create_index("ix_reviews_profile", "reviews", ["profile"])
    counted = "created profile agent status answer sampled correct observed_correct"
    timed = "decided deadline source reviewer"
    op.create_index("reviews_for_report", "reviews", f"{counted} {timed}".split())
