import json

import pytest
from typer.testing import CliRunner

from agentguard.cli import build
from testkit.cli import in_process
from testkit.provider import refunds
from testkit.reports import edit, review


@pytest.fixture
def run(lite, tmp_path, provider):
    """Make a case in which a reviewer changed a refund to 9, and run it on the provider."""
    review(lite, edit(9))
    file = tmp_path / "cases.json"
    assert "1 edited" in in_process("cases", "add", file, "--store", lite.location)

    def run(amounts, *options):
        provider.says = refunds(*amounts)
        model = "--model", "openai:m", "--base-url", provider.url, "--runs", "1"
        return CliRunner().invoke(build(), ["cases", "run", str(file), *model, *options])

    return run


def test_a_regression_exits_with_1_and_says_what_would_run(run):
    done = run([5])
    assert done.exit_code == 1
    assert 'refund(order="A", amount=5) would run unasked' in done.stdout


def test_an_update_locks_in_an_improvement(run):
    torn = range(20, 40)
    assert [run(torn).exit_code, run([9], "--update").exit_code, run(torn).exit_code] == [0, 0, 1]


def test_a_model_that_cannot_be_reached_exits_with_2_even_on_update(run, provider):
    provider.faults = [401] * 50
    done = run([9], "--json", "--update")
    assert (done.exit_code, json.loads(done.stdout)["passed"]) == (2, False)
