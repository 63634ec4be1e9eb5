"""Catching a tool's name that is misspelt in the settings, which would leave the tool unguarded."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher, get_close_matches

from agentguard._internal.logs import warn_once
from agentguard.errors import InputError
from agentguard.risk.config import GateConfig
from agentguard.risk.signals import Case, Signal

_ALIKE = 0.8
_MISSPELT = 0.85


def near_misses(case: Case, config: GateConfig) -> Iterator[Signal]:
    """Object to a write whose tool's name resembles a restricted name that matches no tool."""
    absent = sorted(config.restricted_tools - case.tools.schemas.keys())
    for index in case.writes if absent else ():
        tool = case.action.tool_calls[index].name
        for name in absent:
            if tool not in config.per_tool and is_near(name, tool):
                message = (
                    f"The settings name {name!r}, which is not one of the tools, and this call is "
                    f"to {tool!r}. Correct the name, or give {tool!r} its own entry in per_tool."
                )
                warn_once(message)
                yield Signal(name="near_miss", message=message, call=index)


def warn_of_misspelt_look_ups(case: Case, config: GateConfig) -> None:
    """Warn of a `read_only` name that matches no tool, but nearly matches one of these writes.

    Such a slip is safe, since the tool stays guarded, but it makes each call slower and dearer.
    """
    absent = sorted(config.read_only - case.tools.schemas.keys())
    for tool in {case.action.tool_calls[i].name for i in case.writes} & case.tools.schemas.keys():
        for name in get_close_matches(tool, absent, cutoff=_MISSPELT):
            warn_once(f"read_only names {name!r}, which is not a tool. Did you mean {tool!r}?")


def check_names(config: GateConfig, tools: Collection[str]) -> None:
    """Raise an error if the settings restrict a tool that is not among all of the agent's tools."""
    for name in sorted(config.restricted_tools.difference(tools)):
        near = next((tool for tool in sorted(tools) if is_near(name, tool)), None)
        cure = f"Did you mean {near!r}?" if near else f"Its tools are {', '.join(sorted(tools))}."
        raise InputError(
            f"per_tool or a rule names {name!r}, but the agent has no such tool. {cure}"
        )


def is_near(name: str, tool: str) -> bool:
    """Return whether two names differ only by a prefix, a suffix, their style or a small typo."""
    shorter, longer = sorted((words_in(name), words_in(tool)), key=len)
    if shorter and set(shorter) <= set(longer):
        return True
    # A typo can hide behind a prefix too, so the tail of the longer name is also compared.
    tails = {"".join(longer), "".join(longer[-len(shorter) :])}
    return any(SequenceMatcher(None, "".join(shorter), tail).ratio() >= _ALIKE for tail in tails)


def words_in(name: str) -> list[str]:
    """Return the words of a tool's name in lower case, whichever style the name is in."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name).lower())
