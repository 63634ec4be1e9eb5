"""List conversations by their outcome."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_index("outcomes_by_success", "outcomes", ["success"])
