"""What a stored version may change."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard import Config, InputError
from agentguard.live.overrides import Overrides, describe_deployment, read_deployment
from testkit.live import CAP

RULES = [{"name": "cap", **CAP}]


@pytest.mark.parametrize(
    ("keywords", "override"),
    [
        ({"mode": "enforce"}, {"mode": "observe"}),
        ({"per_tool": {"refund": "always"}}, {"mode": "observe"}),
        ({"per_tool": {"refund": "always"}}, {"per_tool.refund": 1}),
        ({"escalate_below": 0.7}, {"escalate_below": 0.6}),
        ({"escalate_below": 0.7}, {"per_tool.refund": 0.6}),
        ({"escalate_below": 0.7}, {"read_only": ["refund"]}),
        ({"read_only": []}, {"per_tool.refund": "never"}),
        ({"verify": "identifiers"}, {"read_only": ["refund"]}),
        ({"repeatable": []}, {"repeatable": ["refund"]}),
        ({"audit_rate": 0.5}, {"audit_rate": 0}),
        ({"calibration": "c.json"}, {"calibration": "off"}),
        ({"calibration": "c.json"}, {"per_tool.refund": 0.9}),
        ({"rules": RULES}, {"rules.cap": "off"}),
        ({"rules": RULES}, {"rules.cap": CAP | {"require": "true"}}),
    ],
)
def test_a_keyword_cannot_be_loosened_but_the_same_setting_from_a_file_can(keywords, override):
    pinned = Config().updated(**keywords)
    assert Overrides(override).applied_to(pinned).config == pinned
    assert Overrides(override).applied_to(Config(**pinned.groups)).config != pinned


def test_only_keywords_are_pinned(tmp_path):
    (tmp_path / "a.toml").write_text('mode = "enforce"')
    assert Config().updated(config=tmp_path / "a.toml", k=3).pinned == {"k"}


def test_a_keyword_can_be_tightened():
    pinned = Config().updated(mode="observe", per_tool={"refund": 0.6}, rules=RULES)
    tighter = {"mode": "enforce", "per_tool.refund": "always", "rules.other": CAP}
    gate = Overrides(tighter).applied_to(pinned).config.gate
    assert (gate.mode, gate.per_tool, len(gate.rules)) == ("enforce", {"refund": "always"}, 2)


TOOL = st.sampled_from("abc")
SHARE = st.sampled_from([0, 0.3, 0.9])
THRESHOLDS = st.fixed_dictionaries(
    {
        "escalate_below": SHARE,
        "read_only": st.lists(TOOL),
        "per_tool": st.dictionaries(TOOL, SHARE | st.sampled_from(["always", "never"])),
    }
)


@given(THRESHOLDS, THRESHOLDS, TOOL)
def test_no_version_lowers_any_tools_threshold_under_pinned_thresholds(keywords, stored, tool):
    stored |= {f"per_tool.{name}": value for name, value in stored.pop("per_tool").items()}
    pinned = Config().updated(**keywords)
    before = pinned.gate.threshold_of(tool)
    after = Overrides(stored).applied_to(pinned).config.gate.threshold_of(tool)
    assert before is None or after >= before


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"mod": "enforce"}, "Did you mean mode"),
        ({"store": "other.db"}, "without a deployment"),
        ({"mode": "on"}, "mode is 'on'"),
        ({"per_tool.refund": False}, "per_tool is"),
        ({"calibration": "c.json"}, "agentguard calibrate"),
        ({"rules.cap": CAP | {"require": "args.amount <="}}, "cap"),
    ],
)
def test_a_mistake_is_named(values, words):
    with pytest.raises(InputError, match=words):
        Overrides(values)


def test_a_deployment_reads_back_as_it_was_described():
    config = Config().updated(rules=RULES, per_tool={"a.b": 0.7}, read_only=["lookup"])
    read = read_deployment(describe_deployment(config, None))
    assert (read, read.pinned) == (config, config.pinned)
