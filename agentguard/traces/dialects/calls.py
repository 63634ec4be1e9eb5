"""A message's tool calls, and which result answers which."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container, Hashable, Iterable
from itertools import count

from agentguard.messages import Json, text_of

Clue = tuple[Hashable, ...]


def calls_of(message: Json) -> list[Json]:
    """Return a message's tool calls as they are written in OpenAI's format."""
    return message.get("tool_calls") or []


def one_line(message: Json) -> str:
    """Return a message's text and calls on one line, for showing to a person or a model."""
    calls = (f"{c['function']['name']}({c['function']['arguments']})" for c in calls_of(message))
    return " ".join(" ".join([text_of(message), *calls]).split())


class CallIndex:
    """Finds the call that a result answers, without a search through all the calls.

    A clue is something that a call can be found by, such as its id or its tool's name. `clues` has
    a list for each call, and `answered` has the positions of the calls that have a result.
    """

    def __init__(self, clues: Iterable[list[Clue]], answered: Container[int]) -> None:
        self._answered = answered
        self._places: dict[Clue, deque[int]] = defaultdict(deque)
        for place, own in enumerate(clues):
            for clue in own:
                self._places[clue].append(place)

    def __contains__(self, clue: Clue) -> bool:
        return clue in self._places

    def first_open(self, *clues: Clue) -> int | None:
        """Return the position of the first unanswered call that matches, trying clues in order."""
        for places in filter(None, map(self._places.get, clues)):
            while places and places[0] in self._answered:
                places.popleft()
            if places:
                return places[0]
        return None


def _clues(id: object, name: object) -> list[Clue]:
    """A result finds its call by its id, or else by its tool's name, or else in order."""
    return [*([("id", str(id))] if id else []), ("name", str(name)), ()]


def call_clues(call: Json) -> list[Clue]:
    """Return the clues by which a call can be found."""
    return _clues(call.get("id"), call["function"]["name"])


def result_clues(result: Json) -> list[Clue]:
    """Return the clues that a result gives about its call, the most reliable first."""
    return _clues(result.get("tool_call_id"), result.get("name"))


def with_calls_joined(messages: list[Json]) -> list[Json]:
    """Join neighbouring assistant messages, since some formats give each call its own message."""
    groups: list[list[Json]] = []
    group_has_text = False
    for message in messages:
        is_answer = message["role"] == "assistant"
        has_text = is_answer and bool(text_of(message))
        follows_answer = is_answer and groups and groups[-1][0]["role"] == "assistant"
        if follows_answer and not (has_text and group_has_text):
            groups[-1].append(message)
            group_has_text |= has_text
        else:
            groups.append([message])
            group_has_text = has_text
    return [group[0] if len(group) == 1 else as_one(group) for group in groups]


def as_one(answers: list[Json]) -> Json:
    """Merge assistant messages into one, with the first text and all the calls."""
    joined = {name: value for answer in answers for name, value in answer.items()}
    contents = (answer.get("content") for answer in answers)
    joined["content"] = next(filter(None, contents), joined.get("content"))
    if calls := [call for answer in answers for call in calls_of(answer)]:
        joined["tool_calls"] = calls
    return joined


def with_results_linked(messages: list[Json]) -> list[Json]:
    """Give an id to each call that lacks one, and each result the id of its call."""
    ids = (f"call_{number}" for number in count(1))
    linked, calls, answered = [], [], set[int]()
    for message in messages:
        if given := calls_of(message):
            calls = [call if call.get("id") else {**call, "id": next(ids)} for call in given]
            message = message if calls == given else {**message, "tool_calls": calls}
            index = CallIndex(map(call_clues, calls), answered := set())
        elif message["role"] == "tool" and len(answered) < len(calls):
            place = index.first_open(*result_clues(message)) or 0
            answered.add(place)
            if not message.get("tool_call_id"):
                message = {**message, "tool_call_id": calls[place]["id"]}
        linked.append(message)
    return linked
