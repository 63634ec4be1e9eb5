"""The first version of the store."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cache",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text()),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("ix_cache_conversation", "cache", ["conversation"])
    op.create_table(
        "conversations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("started", sa.Double()),
        sa.Column("ended", sa.Double()),
        sa.Column("named", sa.Boolean(), nullable=False),
        sa.Column("version", sa.Text()),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("opening", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("conversations_by_time", "conversations", ["time", "id", "opening"])
    op.create_table(
        "decisions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("guarded", sa.Boolean(), nullable=False),
        sa.Column("escalate", sa.Boolean(), nullable=False),
        sa.Column("confidence", sa.Double()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "decisions_by_conversation",
        "decisions",
        ["conversation", "guarded", "escalate", "confidence"],
    )
    op.create_index("decisions_escalated", "decisions", ["escalate", "time", "conversation"])
    op.create_table(
        "documents",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "findings",
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("goal", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("conversation"),
    )
    op.create_index("findings_by_goal", "findings", ["goal", "status", "time", "conversation"])
    op.create_index("findings_by_status", "findings", ["status", "time", "conversation"])
    op.create_table(
        "goals",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("renamed", sa.Boolean(), nullable=False),
        sa.Column("merged_into", sa.Integer()),
        sa.Column("shape", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "hours",
        sa.Column("hour", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("decisions", sa.BigInteger(), nullable=False),
        sa.Column("guarded", sa.BigInteger(), nullable=False),
        sa.Column("escalations", sa.BigInteger(), nullable=False),
        sa.Column("measured", sa.BigInteger(), nullable=False),
        sa.Column("samples", sa.BigInteger(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("hour"),
    )
    op.create_table(
        "links",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", "conversation"),
    )
    op.create_index("ix_links_conversation", "links", ["conversation"])
    op.create_index("links_by_time", "links", ["key", "time"])
    op.create_table(
        "outcomes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("success", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "reviews",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text()),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("deadline", sa.Double()),
        sa.Column("source", sa.Text()),
        sa.Column("request", sa.Text()),
        sa.Column("history", sa.Text()),
        sa.Column("user_turns", sa.Integer()),
        sa.Column("holder", sa.Text()),
        sa.Column("claims", sa.LargeBinary()),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("sampled", sa.Boolean(), nullable=False),
        sa.Column("correct", sa.Boolean()),
        sa.Column("reviewer", sa.Text()),
        sa.Column("decided", sa.Double()),
        sa.Column("verdict", sa.LargeBinary()),
        sa.Column("decision", sa.LargeBinary(), nullable=False),
        sa.Column("waiting", sa.LargeBinary()),
        sa.Column("context", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_reviews_conversation", "reviews", ["conversation"])
    op.create_index("ix_reviews_history", "reviews", ["history"])
    op.create_index("ix_reviews_request", "reviews", ["request"])
    op.create_index("reviews_by_status", "reviews", ["status", "created"])
    op.create_index("reviews_sampled", "reviews", ["sampled", "correct", "created"])
    op.create_index("reviews_undelivered", "reviews", ["delivered", "deadline"])
    op.create_table(
        "transcripts",
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("messages", sa.LargeBinary(), nullable=False),
        sa.Column("extras", sa.LargeBinary(), nullable=False),
        sa.Column("steps", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("conversation"),
    )
    op.create_table(
        "turn",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.execute("INSERT INTO turn VALUES (1)")
