"""Streams in the Chat Completions format. `Codec` describes each public function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from agentguard.messages import Json
from agentguard.messages.action import visible_text
from agentguard.wire.codec import not_understood, without

_LABELS = ("role", "id", "type", "name", "format", "index")
"""Fields that some servers repeat in every delta. Other text fields are concatenated."""
_EMPTY: tuple[object, ...] = (None, "", [], {})


def describe(event: Json) -> tuple[str, bool]:
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or {}
        waits = bool(delta.get("tool_calls") or choice.get("finish_reason"))
        return visible_text(delta.get("content")), waits
    return "", False


def tools_named(event: Json) -> list[str]:
    deltas = (choice.get("delta") or {} for choice in event.get("choices") or ())
    calls = (call for delta in deltas for call in delta.get("tool_calls") or ())
    return [(call.get("function") or call.get("custom") or {}).get("name") or "" for call in calls]


def outline(reply: Json) -> Json | None:
    """Return the keys at each level of a reply with a call, and their values if those are empty.

    Servers differ in which empty fields a reply has, and a stream does not show them.
    """
    choice = reply["choices"][0]
    if not (calls := choice["message"].get("tool_calls")):
        return None
    levels = {"reply": reply, "choice": choice, "message": choice["message"], "call": calls[0]}
    return {
        level: {key: value if value in _EMPTY else ... for key, value in fields.items()}
        for level, fields in levels.items()
    }


def streaming_body(body: Json, outline: Json | None) -> Json | None:
    if outline is None or body.get("audio") or (body.get("n") or 1) > 1:
        return None
    return body | {"stream": True, "stream_options": {"include_usage": True}}


def as_unstreamed(reply: Json, outline: Json | None) -> tuple[Json, bool]:
    assert outline

    def filled(level: str, fields: Json, *only_in_streams: str) -> Json:
        blanks = {key: copy(value) for key, value in outline[level].items() if value is not ...}
        unusual = [key for key in only_in_streams if key not in outline[level]]
        return blanks | without(fields, *unusual)

    (choice,) = reply["choices"]
    said = {key: value for key, value in choice["message"].items() if value not in _EMPTY}
    if calls := [filled("call", call, "index") for call in said.get("tool_calls", ())]:
        said["tool_calls"] = calls
    message = {"role": "assistant", "content": None if calls else ""} | filled("message", said)
    ending = choice.get("finish_reason") or ("tool_calls" if calls else "stop")
    choice = filled("choice", {"index": 0, **choice, "message": message, "finish_reason": ending})
    reply = filled("reply", reply | {"choices": [choice]}, "obfuscation")
    return reply, outline["reply"].keys() <= reply.keys() and outline["choice"].keys() <= {*choice}


def assemble(events: Sequence[Json]) -> tuple[Json, bool]:
    reply: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        if not isinstance(event, dict) or not (
            isinstance(event.get("choices"), list) or event.get("usage")
        ):
            raise not_understood(event, "choices")
        zeros = {key: value for key, value in event.items() if value == 0}
        reply = zeros | reply | {key: value for key, value in event.items() if value}
        for part in event.get("choices") or ():
            choice = choices.setdefault(part.get("index", 0), {"message": {}})
            _continue(choice, {"message": part.get("delta"), "logprobs": part.get("logprobs")})
            choice |= {k: v for k, v in without(part, "delta", "message", "logprobs").items() if v}
    reply |= {"object": "chat.completion", "choices": list(choices.values())}
    return reply, bool(choices) and all(choice.get("finish_reason") for choice in choices.values())


def _continue(whole: Json, part: Json) -> None:
    """Add one delta to what has been gathered so far. `part` is not changed."""
    for key, value in part.items():
        if value is None:
            continue
        if key == "content" and list in (type(value), type(whole.get(key))):
            whole[key], value = _as_blocks(whole.get(key)), _as_blocks(value)
        if isinstance(value, dict):
            _continue(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            entries = whole.setdefault(key, [])
            for entry in value:
                if isinstance(entry, dict) and (key == "tool_calls" or "type" in entry):
                    _continue(_slot(key, entries, entry), entry)
                else:
                    entries.append(entry)
        elif isinstance(value, str) and key not in _LABELS:
            whole[key] = whole.get(key, "") + value
        else:
            whole[key] = whole.get(key) or value


def _as_blocks(content: Any) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _slot(key: str, entries: list[Json], part: Json) -> Json:
    """Return the entry of a list that `part` continues, which may be a new one.

    Entries are told apart by index, and by id on servers that give every call the same index.
    """
    if key == "tool_calls" or "index" in part:
        for entry in reversed(entries):
            labels = (label for label in ("id", "type") if part.get(label) and entry.get(label))
            if entry.get("index") == part.get("index") and all(part[x] == entry[x] for x in labels):
                return entry
    elif entries and entries[-1].get("type") == part["type"] in ("text", "thinking"):
        return entries[-1]
    entries.append({})
    return entries[-1]


def opening(reply: Json) -> list[Json]:
    return [_chunk(reply, {"role": "assistant", "content": ""})]


def words(reply: Json, text: str) -> Json:
    return _chunk(reply, {"content": text})


def rest_of_stream(reply: Json, sent: Sequence[Json], body: Json) -> Iterator[Json]:
    choice = reply["choices"][0]
    delta = {k: v for k, v in without(choice["message"], "tool_calls").items() if v is not None}
    if sent:
        shown = assemble(sent)[0]["choices"][0]["message"]
        text = visible_text(delta.pop("content", "")).removeprefix(visible_text(shown["content"]))
        delta = _remainder(delta, shown) | ({"content": text} if text else {})
    if delta:
        yield _chunk(reply, delta, logprobs=None if sent else choice.get("logprobs"))
    if calls := choice["message"].get("tool_calls"):
        yield _chunk(reply, {"tool_calls": [{**call, "index": i} for i, call in enumerate(calls)]})
    ending = without(choice, "index", "message", "logprobs")
    ending["finish_reason"] = ending.get("finish_reason") or ("tool_calls" if calls else "stop")
    last = _chunk(reply, {}, **ending)
    if (body.get("stream_options") or {}).get("include_usage"):
        yield last
        last = {**last, "choices": []}
    # Send the usage if the client asked for it, or if it has a cost: some servers always send that.
    wants_usage = not last["choices"] or "cost" in (reply.get("usage") or ())
    yield last | {
        key: reply[key] for key in ("agentguard", "usage")[: 1 + wants_usage] if key in reply
    }


def _remainder(whole: Any, shown: Any) -> Any:
    """Return the delta that turns `shown` into `whole`."""
    if isinstance(whole, dict) and isinstance(shown, dict):
        return {k: _remainder(v, shown.get(k)) for k, v in whole.items() if v != shown.get(k)}
    if isinstance(whole, list) and isinstance(shown, list):
        continued = [
            {key: new[key] for key in ("index", "type") if key in new} | _remainder(new, old)
            for new, old in zip(whole, shown, strict=False)
            if new != old and isinstance(new, dict)
        ]
        return continued + whole[len(shown) :]
    return whole.removeprefix(shown) if isinstance(whole, str) and isinstance(shown, str) else whole


def _chunk(reply: Json, delta: Json, /, **choice: object) -> Json:
    choices = [{"index": 0, "delta": delta, "finish_reason": None, **choice}]
    head = without(reply, "usage", "agentguard")
    return {**head, "object": "chat.completion.chunk", "choices": choices}
