"""An agent's first settings file, with its tools sorted into reads and writes."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentguard._internal.terminal import printable
from agentguard.config import Config
from agentguard.errors import InputError
from agentguard.messages.hints import ToolHints, description_of
from agentguard.risk.tool_names import words_in

Kind = Literal["read", "likely read", "write", "destructive"]

_READ_WORDS = (
    "browse calculate check count describe fetch find get glob grep inspect list look lookup ls "
    "read retrieve search show think view"
)
_WRITE_WORDS = (
    "add apply approve cancel charge create delete edit exec execute insert mark modify move pay "
    "remove replace reset run save send set submit update upload write"
)
# Two actions in one name, as in find_and_book, may well include a write.
_DOUBTFUL_WORDS = f"{_WRITE_WORDS} and or then"

_FILE = """\
# The guard's settings. Pass config="agentguard.toml" to GuardMiddleware, wrap or Guard, and
# --config agentguard.toml to any command. docs/reference/settings.md describes every setting.

# The agent's name, which tells it from other agents in the same store.
{agent}

# Where steps, reviews and settings are kept. Replicas on several hosts need PostgreSQL.
# Without this line, the guard reads AGENTGUARD_STORE, which keeps a password out of this file.
{store}

# The guard records what it would have done, and holds nothing.
mode = "observe"

# This share of the writes is drawn at random. Label them with `agentguard review --audits`,
# and `agentguard calibrate` finds a threshold from the labels.
audit_rate = 0.1

# `agentguard settings` can change the mode, the tools' settings, the rules and the calibration
# while the agent runs. To start enforcing: agentguard settings set mode=enforce
live_settings = true

# Tools that change nothing. Their calls run unchecked, which saves samples.
# A name that is commented out is only a guess, and stays guarded. Remove its # if you are sure
# that the tool changes nothing and sends nothing to anyone.
read_only = [
{reads}]

# Every other tool is a write, which runs unasked only if the model is sure.
# Remove a # to have a person approve every call to that tool.
[per_tool]
{writes}"""


@dataclass
class SortedTool:
    """A tool, what it is taken to do, and why. Only a tool of the kind "read" goes unguarded."""

    name: str
    description: str
    kind: Kind
    why: str

    def __str__(self) -> str:
        return f"{self.name}: {self.comment}"

    @property
    def comment(self) -> str:
        """The reason and the start of the description, as one line of plain text."""
        description = textwrap.shorten(self.description, 70, placeholder=" ...")
        return printable(f"{self.why} {description}".strip())


def sort_tools(
    tools: Iterable[Any], trusted: Sequence[Any] = (), confirmed: Collection[str] = ()
) -> list[SortedTool]:
    """Sort tools into reads and writes, in the order of their names.

    Args:
        tools: Tool dicts, tool objects or functions. A name may occur several times.
        trusted: Further tools, from MCP servers whose `readOnlyHint` the user trusts.
        confirmed: The names of tools that the user says are read-only.
    """
    claims: dict[str, list[ToolHints]] = {}
    descriptions: dict[str, str] = {}
    for tool in (*tools, *trusted):
        hints = ToolHints.of(tool)
        if not hints.name.isprintable():
            raise InputError(f"The tool's name {hints.name!r:.80} holds a control character.")
        claims.setdefault(hints.name, []).append(hints)
        descriptions[hints.name] = description_of(tool) or descriptions.get(hints.name, "")
    if not claims:
        raise InputError("No tool was found: give the agent's tools with --tools.")
    for name in set(confirmed) - claims.keys():
        raise InputError(f"The agent has no tool {name!r}. It has {', '.join(sorted(claims))}.")
    vouched = {hints.name for hints in map(ToolHints.of, trusted) if hints.read_only}

    def kind_of(name: str) -> tuple[Kind, str]:
        if any(hints.destructive for hints in claims[name]):
            return "destructive", "Its server calls it destructive."
        if name in confirmed:
            return "read", "You confirmed it."
        if name in vouched:
            return "read", "A server that you trust calls it read-only."
        if any(hints.read_only for hints in claims[name]):
            return "likely read", "Its server calls it read-only."
        words = set(words_in(name))
        if words.intersection(_READ_WORDS.split()) and words.isdisjoint(_DOUBTFUL_WORDS.split()):
            return "likely read", "Its name suggests a read."
        return "write", ""

    return [SortedTool(name, descriptions[name], *kind_of(name)) for name in sorted(claims)]


def starter_file(tools: Sequence[SortedTool], agent: str | None, store: str | None) -> str:
    """Return the text of a commented agentguard.toml that observes, with audits on."""
    Config().updated(agent=agent)

    def lines(kind: Kind, form: str) -> str:
        chosen = (tool for tool in tools if tool.kind == kind)
        return "".join(
            form.format(_quoted(tool.name)) + (tool.comment and f"  # {tool.comment}") + "\n"
            for tool in chosen
        )

    return _FILE.format(
        agent=f"agent = {_quoted(agent)}" if agent else '# agent = "support"',
        store=f"store = {_quoted(store)}" if store else '# store = "agentguard.db"',
        reads=lines("read", "    {},") + lines("likely read", "    # {},"),
        writes=lines("destructive", '# {} = "always"') + lines("write", '# {} = "always"'),
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # TOML reads JSON's escapes.
