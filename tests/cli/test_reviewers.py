import json

from agentguard.reviews.reviewers import reviewer_of, session_key
from testkit.cli import in_process


def test_a_token_is_made_listed_and_revoked(lite):
    lite.tidy()

    def run(*arguments):
        return in_process("reviewers", *arguments, "--store", lite.location)

    key = session_key(run("add", "Ann").strip())
    assert reviewer_of(lite, key) == "Ann"
    assert "Ann" in run("list")
    run("revoke", "Ann")
    assert reviewer_of(lite, key) is None
    assert json.loads(run("list", "--json")) == []
