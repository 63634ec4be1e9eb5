"""Having a model write rules from an agent's instructions, tools and sample traces."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from agentguard._internal.flow import run
from agentguard._internal.terminal import printable
from agentguard.backtest.drafting_prompt import drafting_messages, repair_request
from agentguard.backtest.report import Backtest, Tally
from agentguard.backtest.steps import LoggedStep, all_tools
from agentguard.errors import InputError, ModelError
from agentguard.messages import Record, Toolbox
from agentguard.models import Model
from agentguard.models.questions import short_answer
from agentguard.risk.rules import Rule, RuleSet
from agentguard.traces import Masker

REPAIRS = 2
"""How often the model is shown its errors."""

_LOCAL_MAX_TOKENS = 8192
_FEW_CALLS = 5
_CODE_BLOCK = re.compile(r"^```\w*[ \t]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"""^[ \t]*name\s*=\s*["']([^"'\n]*)""", re.MULTILINE)
_RULE_START = re.compile(r"^(?=[ \t]*\[\[rules\]\])", re.MULTILINE)


class DraftedRule(Record):
    """A rule that compiles and fits the tools, with its backtest.

    Attributes:
        rule: The rule.
        backtest: What the rule would have stopped.
        warning: Why the backtest suggests that the rule is wrong, if it does.
    """

    rule: Rule
    backtest: Tally
    warning: str | None = None


class Draft(Record):
    """Rules that a model proposes. `str(draft)` is TOML, with each backtest as a comment.

    Attributes:
        model: The name of the model that wrote the rules.
        rules: The usable rules.
        errors: For each rule that was left out, why it is not usable.
    """

    version: Literal[1] = 1
    model: str
    rules: list[DraftedRule]
    errors: list[str]

    def __str__(self) -> str:
        return self.as_toml(with_examples=True)

    def as_toml(self, with_examples: bool = False) -> str:
        """Return the rules as TOML. The examples quote logged calls, so keep them out of files."""
        sections = [_comment(f"Drafted by {self.model}. Read each rule before you adopt it.")]
        for drafted in self.rules:
            warnings = [f"Warning: {drafted.warning}"] if drafted.warning else []
            counts, *examples = drafted.backtest.describe()
            notes = _comment(*warnings, counts, *(examples if with_examples else ()))
            sections.append(f"{notes}\n{as_toml(drafted.rule)}")
        sections += [_comment(f"Left out. {error}") for error in self.errors]
        return "\n\n".join(sections)


def draft_rules(
    model: Model, steps: Sequence[LoggedStep], test: Callable[[list[Rule]], Backtest]
) -> Draft:
    """Have a model write rules, and let it correct those that are unusable or stop too much.

    Args:
        model: The model that writes the rules. It sees some of the traces, with credentials masked.
        steps: The agent's logged steps, which also give its instructions and tools.
        test: Backtests rules on those steps.

    Raises:
        InputError: The agent's instructions are not known.
        ModelError: The model wrote no usable rule.
    """
    tools, masker = all_tools(steps), Masker.of(None)
    messages = drafting_messages(steps, tools, masker)
    drafted: dict[str, DraftedRule] = {}
    left_out: dict[str, str] = {}
    for attempt in range(REPAIRS + 1):
        answer = run(short_answer(model, messages, _LOCAL_MAX_TOKENS))
        rules, errors = _read_rules(answer, tools)
        left_out |= errors
        tallies = test(rules).rules if rules else {}
        for rule in rules:
            left_out.pop(rule.name, None)
            tally = tallies[rule.name]
            drafted[rule.name] = DraftedRule(rule=rule, backtest=tally, warning=_warning(tally))
        problems = [*errors.values(), *(line for r in rules for line in _doubts(drafted[r.name]))]
        if not drafted and not problems:
            problems = ["The answer holds no [[rules]] table."]
        if not problems or attempt == REPAIRS:
            break
        messages += [
            {"role": "assistant", "content": answer},
            {"role": "user", "content": repair_request(list(map(masker.text, problems)))},
        ]
    if not drafted:
        raise ModelError(f"{model.name} wrote no usable rule: try a stronger model. {problems[0]}")
    return Draft(model=model.name, rules=list(drafted.values()), errors=list(left_out.values()))


def _read_rules(answer: str, tools: Toolbox) -> tuple[list[Rule], dict[str, str]]:
    """Return the usable rules, and the error of each other rule by its name.

    Each table is read by itself, so that one syntax error does not cost all the rules.
    """
    rules: dict[str, Rule] = {}
    errors = {}
    for block in _CODE_BLOCK.findall(answer) or [answer]:
        for text in _RULE_START.split(block)[1:]:
            name = named[1] if (named := _NAME.search(text)) else "without a name"
            try:
                rule = _read_rule(text, f"Rule {name!r}")
                RuleSet([rule]).check(tools)
            except InputError as error:
                errors[name] = " ".join(str(error).splitlines())
            else:
                rules[rule.name] = rule
    return list(rules.values()), errors


def _read_rule(text: str, which: str) -> Rule:
    try:
        return Rule.model_validate(tomllib.loads(text)["rules"][0])
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
        raise InputError(f"{which} is not valid ({'; '.join(faults)}).") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{which} is not valid TOML: {error}.") from None


def _warning(tally: Tally) -> str | None:
    if tally.calls.of and tally.unchecked == tally.calls.of:
        return "The rule could not be evaluated on any logged call."
    # Without labels, most of what an agent in production does is taken to be right.
    right = tally.right if tally.right.of >= _FEW_CALLS else tally.calls
    if right.of >= _FEW_CALLS and right.stopped > right.of / 2:
        return f"The rule stops most {'right ' * (right is tally.right)}calls."
    return None


def _doubts(drafted: DraftedRule) -> Iterator[str]:
    if drafted.warning:
        evidence = "\n".join(drafted.backtest.describe())
        yield f"Rule {drafted.rule.name!r}: {drafted.warning} {evidence}"


def as_toml(rule: Rule) -> str:
    """Write a rule as it stands in agentguard.toml."""
    fields = rule.model_dump() | {"tools": rule.tools[0] if len(rule.tools) == 1 else rule.tools}
    return "\n".join(["[[rules]]", *(f"{name} = {_toml(v)}" for name, v in fields.items())])


def _toml(value: Any) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_toml, value))}]"
    if "\n" in value and "'''" not in value and value.replace("\n", "").isprintable():
        return f"'''\n{value}\n'''"
    # JSON's escapes are also TOML's, but JSON leaves some unprintable characters as they are.
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)


def _comment(*lines: str) -> str:
    return "\n".join(f"# {printable(line)}" for line in lines)
