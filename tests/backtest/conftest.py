import pytest

from agentguard.backtest import read_steps
from testkit.rules import refund_log


@pytest.fixture
def steps_of(tmp_path):
    def read(log, *arguments, **options):
        (tmp_path / "log.jsonl").write_text(log)
        return read_steps(tmp_path / "log.jsonl", *arguments, **options)

    return read


@pytest.fixture
def steps(steps_of):
    return steps_of(refund_log(), instructions="Never refund more than the total.")
