"""The file of cases: JSON with one message a line, for people to read, edit and keep in git."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from agentguard.errors import InputError
from agentguard.messages import Json, Record, ToolCall
from agentguard.messages.action import STRICT_JSON
from agentguard.models import Prompt

VERSION = 1
MAX_BYTES = 100 * 2**20

Grade = Literal["wrong", "unjudged", "stopped", "no write", "held", "right"]
"""How well a guard did on a case. `grading.grade` defines each."""

_FIELD_LEVELS = 4
"""The file, its cases, a case and a case's lists are spread over lines. Anything deeper is not."""


class _Strict(Record):
    # A misspelt field would otherwise be dropped, and change what a case tests.
    model_config = ConfigDict(extra="forbid")


class Call(_Strict):
    """A tool's name and its arguments."""

    name: str
    arguments: dict[str, Any]

    def as_tool_call(self) -> ToolCall:
        """Return the call in the form that a decision has."""
        return ToolCall(name=self.name, arguments=self.arguments)


Calls = Annotated[list[Call], Field(min_length=1)]
"""The calls of one action, in any order."""


class ReviewedCase(_Strict):
    """One reviewed step: what the model saw, and what the reviewer said of its action.

    Attributes:
        id: A name for the case. `add_cases` uses the review's id.
        review: What the reviewer did, such as "edited" or "audited wrong". It is only for readers.
        note: What the reviewer wrote. It is never shown to the model.
        conversation: The id of the conversation that the step came from.
        time: When the step was taken. Rules see this as the present.
        right: The actions that a reviewer accepted, each a list of calls. With none, only a
            reply is known to be right.
        wrong: The actions that a reviewer turned down.
        baseline: The grade that a run must match or beat.
        instructions: The key of the system message in `CaseFile.instructions`.
        tools: The key of the list of tools in `CaseFile.tools`.
        context: Facts that rules read as `context`. The store keeps none, so add them by hand.
        messages: The conversation before the step, in OpenAI's format.
    """

    id: str = Field(min_length=1)
    review: str | None = None
    note: str | None = None
    conversation: str | None = None
    time: AwareDatetime | None = None
    right: list[Calls]
    wrong: list[Calls] = []
    baseline: Grade
    instructions: str | None = None
    tools: str
    context: dict[str, Any] = {}
    messages: list[Json] = Field(min_length=1)


class CaseFile(_Strict):
    """Some cases, with the system messages and the lists of tools that they share.

    Example:
        cases = CaseFile.load("cases.json")
    """

    version: Literal[1] = 1
    cases: list[ReviewedCase] = []
    instructions: dict[str, str] = {}
    tools: dict[str, list[Json]] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of cases.

        Raises:
            InputError: The file cannot be read, or a case is malformed. The message says where.
        """
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB, so split it")
            if not data.strip():
                raise ValueError("it is empty")
            written = json.loads(
                data,
                object_pairs_hook=STRICT_JSON.object_pairs_hook,
                parse_float=_finite,
                parse_constant=_finite,
            )
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read cases from {path}: {error}.") from None
        version = written.get("version") if isinstance(written, dict) else None
        if type(version) is int and version > VERSION:
            raise InputError(f"{path} is from a newer agentguard (version {version}): upgrade.")
        if version != VERSION:
            raise InputError(f'{path} is not a file of cases: "version" must be the number 1.')
        try:
            loaded = cls.model_validate(written)
            loaded._check()
        except ValidationError as error:
            fault = error.errors()[0]
            place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
            raise InputError(f"{path}: {place[1:]} is malformed: {fault['msg']}.") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return loaded

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file. An earlier file is replaced only once the new one is whole."""
        written = {"version": VERSION} | self.model_dump(mode="json", exclude_defaults=True)
        target = Path(path).resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            # Half a surrogate pair cannot be encoded, and its backslash form is valid JSON.
            draft.write_bytes(f"{_laid_out(written)}\n".encode(errors="backslashreplace"))
            draft.replace(target)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None

    def prompt_of(
        self, case: ReviewedCase, instructions: str | None = None, tools: list[Any] | None = None
    ) -> Prompt:
        """Return what the model is shown for a case. The arguments replace the case's own."""
        if instructions is None and case.instructions is not None:
            instructions = self.instructions[case.instructions]
        system = [{"role": "system", "content": instructions}] if instructions else []
        offered = self.tools[case.tools] if tools is None else tools
        return Prompt.checked([*system, *case.messages], offered)

    def _check(self) -> None:
        uses = Counter(case.id for case in self.cases)
        for case in self.cases:
            try:
                if uses[case.id] > 1:
                    raise InputError("Another case has the same id.")
                if case.tools not in self.tools:
                    raise InputError(f'"tools" has no entry {case.tools!r}.')
                if case.instructions not in (None, *self.instructions):
                    raise InputError(f'"instructions" has no entry {case.instructions!r}.')
                if any(action in case.wrong for action in case.right):
                    raise InputError("The same action is listed as right and as wrong.")
                self.prompt_of(case)
            except InputError as error:
                raise InputError(f"case {case.id!r}: {error}") from None


def _finite(text: str) -> float:
    # Python reads NaN and Infinity, which no call can hold and no file could be saved with.
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a number that JSON allows")
    return number


def _laid_out(value: Any, level: int = 0, most: int = _FIELD_LEVELS) -> str:
    """Return JSON in which each message, action and tool takes one line."""
    if level >= most or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        (start, end), lines = "[]", [_laid_out(item, level + 1, most) for item in value]
    else:
        start, end = "{}"
        lines = [
            f"{_laid_out(key)}: {_laid_out(item, level + 1, most - ((level, key) == (0, 'tools')))}"
            for key, item in value.items()
        ]
    indent = "\n" + "  " * level
    return f"{start}{indent}  {f',{indent}  '.join(lines)}{indent}{end}"
