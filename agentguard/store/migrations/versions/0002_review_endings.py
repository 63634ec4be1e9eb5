"""Name the agent, record how each review ended, append steps, and remember deletions."""

import json

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"

_NEW_COLUMNS = {
    "agent": sql.Text,
    "turn": sql.Text,
    "turned_down": sql.LargeBinary,
    "observed_correct": sql.Boolean,
    "outcome": sql.Text,
    "why": sql.Text,
    "results": sql.LargeBinary,
    "wake_at": sql.Double,
    "resume": sql.LargeBinary,
}
_UNKNOWN = "This was recorded before the store kept how each review ended."


def upgrade() -> None:
    op.add_column("decisions", sql.Column("agent", sql.Text))
    for name, kind in _NEW_COLUMNS.items():
        op.add_column("reviews", sql.Column(name, kind))
    _add_teams()
    _fill_in_endings(op.get_bind())
    op.execute(
        "UPDATE reviews SET wake_at = COALESCE(decided, deadline) "
        "WHERE source = 'langgraph' AND status IN ('pending', 'decided')"
    )
    op.create_index("ix_reviews_wake_at", "reviews", ["wake_at"])
    op.drop_index("reviews_undelivered", "reviews")
    op.drop_column("reviews", "delivered")
    op.create_index("ix_reviews_turn", "reviews", ["turn"])
    op.create_index("reviews_by_label_time", "reviews", ["sampled", "decided"])
    op.create_table(
        "settings",
        sql.Column("agent", sql.Text, primary_key=True),
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("created", sql.Double, nullable=False),
        sql.Column("author", sql.Text, nullable=False),
        sql.Column("note", sql.Text, nullable=False),
        sql.Column("body", sql.LargeBinary, nullable=False),
    )


def _add_teams() -> None:
    op.create_index("decisions_by_agent", "decisions", ["agent", "time", "conversation"])
    op.create_index("reviews_by_agent", "reviews", ["agent", "conversation"])
    op.create_table(
        "imported_agents",
        sql.Column("agent", sql.Text, primary_key=True),
        sql.Column("conversation", sql.Text, primary_key=True, index=True),
    )
    op.create_table(
        "reviewers",
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("token_hash", sql.Text, nullable=False, index=True),
        sql.Column("created", sql.Double, nullable=False),
    )
    op.add_column("conversations", sql.Column("tip", sql.LargeBinary))
    op.create_table(
        "appended",
        sql.Column("conversation", sql.Text, primary_key=True),
        sql.Column("position", sql.Integer, primary_key=True, autoincrement=False),
        *(sql.Column(n, sql.LargeBinary, nullable=False) for n in ("messages", "extras", "steps")),
    )
    op.create_table(
        "deletions",
        sql.Column("id", sql.Text, primary_key=True),
        sql.Column("time", sql.Double, nullable=False),
    )


def _fill_in_endings(connection: sql.Connection) -> None:
    def end(where: str, outcome: str, why: str, rows: list[dict[str, str]] | None = None) -> None:
        statement = sql.text(f"UPDATE reviews SET outcome = :outcome, why = :why WHERE {where}")
        values = [
            {"outcome": outcome, "why": why} | row for row in ([{}] if rows is None else rows)
        ]
        if values:
            connection.execute(statement, values)

    op.execute("UPDATE reviews SET status = 'delivered' WHERE status = 'decided' AND delivered")
    end("status IN ('delivered', 'audit')", "unknown", _UNKNOWN)
    end("status = 'expired'", "did not run", "Its deadline passed.")
    end("status = 'voided'", "did not run", "The conversation moved on before it could run.")
    # A paused thread's stored verdict may stand for several calls, of which some ran.
    query = "SELECT id, verdict FROM reviews WHERE status = 'delivered' AND source = 'request'"
    stopped = [
        {"id": id}
        for id, verdict in connection.execute(sql.text(query))
        if json.loads(bytes(verdict))["type"] in ("reject", "respond")
    ]
    end("id = :id", "did not run", "A reviewer turned it down.", stopped)
