"""Telling the user which field holds the text that was not read, and which option would read it."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from agentguard.messages import Json, text_of
from agentguard.traces.dialects import parsed_cell, role_of

_RECORDS_SAMPLED = 100
_LEAVES_SAMPLED = 2000
_SHORTEST_PROSE = 20
_NOT_CONVERSATION = ("tools", "functions")


def _leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each plain value with its dotted path. The members of a list share one path."""
    value = parsed_cell(value)
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else (("", member) for member in value)
        for key, inner in pairs if depth < 12 else ():
            if key not in _NOT_CONVERSATION:
                yield from _leaves(inner, ".".join(filter(None, (path, key))), depth + 1)
    else:
        yield path, value


def prose_in(value: Any) -> dict[str, str]:
    """Return the texts in a value that read as sentences, each with the path where it first is."""
    found: dict[str, str] = {}
    for path, text in islice(_leaves(value), _LEAVES_SAMPLED):
        is_long = isinstance(text, str) and len(text) >= _SHORTEST_PROSE
        if is_long and (text.count(" ") > 2 or not text.isascii()):
            found.setdefault(text, path)
    return found


class TextUse:
    """Measures, on a file's first records, how much of their text became messages."""

    def __init__(self) -> None:
        self.records_left = _RECORDS_SAMPLED
        self._used = 0
        self._unused: Counter[str] = Counter()

    def add(self, record: Json, used: list[Any]) -> None:
        """Count one record. `used` has the messages or cells that were taken from the record."""
        if not self.records_left:
            return
        self.records_left -= 1
        texts = [text_of(v) if isinstance(v, dict) and "role" in v else v for v in used]
        taken = prose_in(used)
        self._used += max(sum(map(len, taken)), sum(len(t) for t in texts if isinstance(t, str)))
        starts = {text[-_SHORTEST_PROSE:] for text in taken}
        for text, path in prose_in(record).items():
            if text.rstrip()[-_SHORTEST_PROSE:] not in starts and text not in taken:
                self._unused[path] += len(text)

    def warning(self) -> str | None:
        """Return a warning if over two thirds of the text was left out."""
        unused = self._unused.total()
        if unused < 200 or unused <= 2 * self._used:
            return None
        ((path, _),) = self._unused.most_common(1)
        return (
            f"{unused / (unused + self._used):.0%} of the text did not become messages, most of it "
            f"in {path!r:.80}. If that field holds the conversation, name it with --column."
        )


def unknown_format(record: Json, named: Mapping[str, str]) -> str:
    """Return the reason that a record is refused: the keys that it has, and options to try."""
    keys = ", ".join(islice(record, 12)) + (", ..." if len(record) > 12 else "")
    given = " and ".join(f"the column {path!r:.40}" for path in named.values())
    guessed = _guessed_columns(record) | dict(named)
    options = " ".join(f"--column {shlex.quote(f'{m}={path:.40}')}" for m, path in guessed.items())
    reason = f"no known format has the keys {keys:.160}" + (f", with {given}" if given else "")
    return f"{reason}. Say which fields hold the conversation, as in {options}"


def _guessed_columns(record: Json) -> dict[str, str]:
    for path, members in _lists_of_objects(record):
        if fields := _role_and_text(members[0]):
            return {"messages": path} | fields
    fields = _role_and_text(record)
    texts = list({path: None for path, text in _texts(record) if " " in text.strip()})
    if "role" not in fields and len(texts) > 1:
        return {"request": texts[0], "reply": texts[1]}
    return {"id": "FIELD", "role": "FIELD", "text": "FIELD"} | fields


def _lists_of_objects(record: Json, path: str = "") -> Iterator[tuple[str, list[Json]]]:
    for key, value in islice(record.items(), 100):
        value = parsed_cell(value)
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield path + key, value
        elif isinstance(value, dict) and path.count(".") < 3:
            yield from _lists_of_objects(value, f"{path}{key}.")


def _texts(record: Json) -> list[tuple[str, str]]:
    leaves = islice(_leaves(record), 200)
    return [(p, text) for p, text in leaves if isinstance(text, str) and not text[:4].isdecimal()]


def _role_and_text(record: Json) -> dict[str, str]:
    texts = _texts(record)
    roles = [path for path, text in texts if role_of(text)]
    others = [leaf for leaf in texts if leaf[0] not in roles]
    longest = max(others, key=lambda leaf: (" " in leaf[1], len(leaf[1])), default=None)
    return ({"role": roles[0]} if roles else {}) | ({"text": longest[0]} if longest else {})
