"""Records that are rows of a table: one message each, or one request with its reply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from agentguard.errors import InputError
from agentguard.messages import Json, current_turn
from agentguard.traces.dialects import Dialect, as_text, from_json_text, parsed_cell, value_at
from agentguard.traces.dialects.calls import with_results_linked
from agentguard.traces.dialects.messages import unknown_role
from agentguard.traces.files.sheets import cell_id, columns_in, squeezed
from agentguard.traces.formats.records import FileState, Item, RecordReader, Row
from agentguard.traces.prefixes import shared_length

CONVERSATION_IDS = (
    "conversationid sessionid threadid chatid dialogueid dialogid convid ticketid "
    "conversationuuid sessionuuid threaduuid conversation session thread"
)
PAIR_COLUMNS = {
    "request": "requesttext request usermessage userinput prompt question query input "
    "message text user inputs userquery userprompt requestbody customermessage human instruction",
    "reply": "responsetext replytext reply response assistantmessage botresponse answer completion "
    "output assistant bot outputs assistantresponse agentresponse modelresponse botmessage ai "
    "responsebody",
}
_PAIR_EXTRAS = {"instruction": "instruction", "history": "history chathistory conversationhistory"}
_MESSAGE_COLUMNS = {
    "role": "role speaker sender from authorrole sendertype author actor",
    "text": "text content message messagetext utterance body parts",
    "calls": "toolcalls",
    "call_id": "toolcallid",
    "message_id": "messageid tweetid commentid postid id",
    "parent": "inresponsetotweetid inreplytoid inreplyto replytoid replyto parentmessageid "
    "parentid",
}
_COMMON_COLUMNS = {
    "id": CONVERSATION_IDS,
    "time": "timestamp responsetimestamp requesttimestamp createdat sentat datetime time date "
    "created createddate",
    "date": "date",
    "version": "agentversion version",
}
_ROLE_STAND_INS = {
    "from_user": "inbound isuser iscustomer",
    "from_agent": "isbot isassistant isagent",
    "role": "type messagetype",
}
"""Columns that give a message's role in a table that has neither a role nor a reply."""
_CLOCK = re.compile(r"\d\d?:\d\d")
_MESSAGE_KEY = re.compile(r"""['"](?:role|lc|messages|choices|candidates)\\*['"]|Message\(""")
_YES, _NO = ("true", "1", "1.0", "yes", "t"), ("false", "0", "0.0", "no", "f")


class _Layouts(FileState):
    def __init__(self) -> None:
        self.keys: tuple[str, ...] = ()
        self.columns: dict[str, str] | None = None
        self.spare: list[str] = []


def read_row(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Return a record's fields by their meaning, if it has the fields of a message or a pair."""
    layout = reader.state(_Layouts)
    if (keys := tuple(record)) != layout.keys:
        layout.keys, layout.columns = keys, _columns(keys, reader)
        layout.spare = [key for key in keys if key not in (layout.columns or {}).values()]
    if layout.columns is None:
        return None
    row = Row(spare=layout.spare)
    for meaning, path in layout.columns.items():
        row[meaning] = record[path] if path in record else value_at(record, path)
    if reader.text_use.records_left:
        reader.text_use.add(record, list(row.values()))
    return (row,)


def _columns(keys: tuple[str, ...], reader: RecordReader) -> dict[str, str] | None:
    """Return the key or path of each meaning, or None if these are not the keys of a row."""
    named, known = {}, {squeezed(key): key for key in reversed(keys)}
    for meaning, path in reader.fields.paths.items():
        if path in keys or any(path.startswith(f"{key}.") for key in keys):
            named[meaning] = path
        elif path and squeezed(path) in known:
            named[meaning] = known[squeezed(path)]
        elif path:
            return None
    free = [key for key in keys if key not in named.values()]
    common = columns_in(free, _COMMON_COLUMNS)
    single = common | columns_in(free, _MESSAGE_COLUMNS) | named
    pair = common | columns_in(free, PAIR_COLUMNS | _PAIR_EXTRAS) | named
    bare_id = columns_in(free, {"bare_id": "id"})
    is_pair = {"request", "reply"} <= pair.keys()
    if "role" not in single and not is_pair:
        single |= dict([*columns_in(free, _ROLE_STAND_INS).items()][:1])
    is_single = "text" in single and not single.keys().isdisjoint(_ROLE_STAND_INS)
    is_grouped = bool(bare_id) or "id" in single
    if is_single and "request" not in named and (is_grouped or not is_pair):
        found = single
    elif is_pair:
        found = pair
    else:
        return None
    if found.get("instruction") == found.get("request"):
        found.pop("instruction", None)
    if reader.fields.paths.get("id") == "":
        found.pop("id", None)
    elif "id" not in found and not {"message_id", "parent"} <= found.keys():
        found |= bare_id
    reader.fields.found |= named.keys()
    return found


def cell(row: Row, meaning: str) -> str:
    """Return one of a row's plain values as text, or "" if the row has no such value."""
    value = row.get(meaning)
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    return cell_id(str(value))


def time_cell(row: Row) -> str:
    """Return a row's time as text, together with its date if that has a column of its own."""
    time = cell(row, "time") if "time" in row else ""
    return f"{cell(row, 'date')} {time}".strip() if time and _CLOCK.match(time) else time


def row_role(row: Row, dialect: Dialect) -> str:
    """Return the role of a row that is one message."""
    if "role" not in row:
        flag = (cell(row, "from_user") or cell(row, "from_agent")).lower()
        if flag not in _YES + _NO:
            raise InputError(f"{flag!r:.40} does not say whether the message is the user's")
        return "user" if (flag in _YES) == ("from_user" in row) else "assistant"
    if type(name := row["role"]) is str and (role := dialect.role(name)):
        return role
    name = (name.get("role") or name.get("type")) if isinstance(name, dict) else cell(row, "role")
    if not name:
        raise InputError("the row has no role")
    if role := dialect.role(name):
        return role
    raise unknown_role(name)


def row_messages(row: Row, dialect: Dialect) -> list[Json]:
    """Return the messages of a row that is one message."""
    role, text = row_role(row, dialect), row["text"]
    calls, call_id = row.get("calls"), row.get("call_id")
    if type(text) is str and text[:2] != "[{" and role != "call" and not (calls or call_id):
        return [{"role": role, "content": text}]
    message = {"role": role, "content": from_json_text(text)}
    if calls and isinstance(calls := parsed_cell(calls), list):
        message["tool_calls"] = calls
    if call_id:
        message["tool_call_id"] = str(call_id)
    return dialect.messages(message, role)


def row_exchange(row: Row, dialect: Dialect) -> tuple[list[Json], list[Json]]:
    """Return the messages in a row's request, and those in its reply."""
    request = row["request"]
    if instruction := row.get("instruction"):
        request = "\n\n".join(filter(None, map(as_text, (instruction, request))))
    asked = cell_messages(request, "user", dialect)
    if isinstance(history := parsed_cell(row.get("history")), list):
        earlier = list(_history_messages(history, dialect))
        asked = earlier if earlier[-len(asked) :] == asked else earlier + asked
    reply = cell_messages(row["reply"], "assistant", dialect)
    # An agent's output often repeats the conversation, up to the request's last message.
    if after := _after_last_user(reply):
        asked = max(asked, reply[:after], key=len)
        reply = reply[after + shared_length(asked[_after_last_user(asked) :], reply[after:]) :]
    if not asked and not reply:
        raise InputError("the row has neither a request nor a reply")
    if len(asked) + len(reply) > 2:
        linked = with_results_linked(asked + reply)
        asked, reply = linked[: len(asked)], linked[len(asked) :]
    return asked, reply


def _history_messages(history: list[Any], dialect: Dialect) -> Iterator[Json]:
    for entry in history:
        if isinstance(entry, dict):
            yield from dialect.messages(entry, "user")
        elif isinstance(entry, list) and len(entry) == 2:
            is_pair = not dialect.role(entry[0])
            yield from (
                chain(*dialect.exchange(*entry)) if is_pair else dialect.messages(entry, "user")
            )


def _after_last_user(messages: list[Json]) -> int:
    return len(messages) - len(current_turn(messages))


def has_history(row: Row) -> bool:
    """Return whether a row's request comes with the conversation so far, even an empty one."""
    if "history" in row:
        return True
    request = row.get("request")
    if isinstance(request, str):
        return request[:1] in '[{"' and bool(_MESSAGE_KEY.search(request))
    return isinstance(request, list) or (isinstance(request, dict) and "messages" in request)


def cell_messages(value: Any, role: str, dialect: Dialect) -> list[Json]:
    """Read a cell that holds text, messages in any encoding, or a reply as a list of texts."""
    parsed = value
    if isinstance(value, str) and value[:1] in '[{"':
        parsed = parsed_cell(value)
        if isinstance(parsed, list) and all(isinstance(part, str | None) for part in parsed):
            value = parsed = "\n".join(filter(None, parsed))
        elif not _MESSAGE_KEY.search(value):
            parsed = value  # Other JSON is what somebody wrote.
    if isinstance(parsed, dict | list):
        sides = dialect.exchange(*((parsed, None) if role == "user" else (None, parsed)))
        if messages := sides[role != "user"]:
            return messages
    text = as_text(value)
    return [{"role": role, "content": text}] if text.strip() and value not in ([], {}) else []
