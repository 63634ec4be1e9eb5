import json
import tomllib
from pathlib import Path

import pytest

from agentguard.messages import Toolbox
from agentguard.risk.rules import Rule, RuleSet

EXAMPLES = Path(__file__).parents[3] / "examples" / "rules"


def compiled(domain):
    tables = tomllib.loads((EXAMPLES / f"{domain}.toml").read_text())["rules"]
    return RuleSet(Rule(**table) for table in tables)


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_the_example_rules_compile(domain):
    assert compiled(domain)


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_the_example_rules_fit_the_real_tools(domain, shared_data):
    tools = json.loads((shared_data / "runs" / f"{domain}.tools.json").read_text())
    assert compiled(domain).check(Toolbox(tools)) is None
