"""List conversations by their outcome."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_issues()
    op.create_index("outcomes_by_success", "outcomes", ["success"])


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
