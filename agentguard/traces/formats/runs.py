"""Records that are each one step of a trace, with an input and an output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agentguard.messages import Json
from agentguard.traces.conversation import Step
from agentguard.traces.dialects import decoded, first, first_at, mapping, parsed_cell
from agentguard.traces.faults import attempt
from agentguard.traces.files.sheets import squeezed
from agentguard.traces.formats.chats import holds_chat
from agentguard.traces.formats.conventions import (
    CALL_IDS,
    SESSIONS,
    TOOL_NAMES,
    kind_of,
    with_call,
    with_exchange,
)
from agentguard.traces.formats.records import FileState, Item, RecordReader
from agentguard.traces.formats.times import seconds_of

_UUID_LENGTH = 36
_PLATFORM_KEYS = {
    squeezed(key): key
    for key in (
        *("id", "run_id", "trace_id", "parent_observation_id", "session_id", "type", "run_type"),
        *("name", "start_time", "end_time", "input", "inputs", "output", "outputs", "error"),
        *("metadata", "custom_metadata", "extra"),
    )
}
_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")


@dataclass(frozen=True)
class RunLayout:
    """Where a record that is one step of a trace has its parts.

    Each attribute lists dotted paths, separated by spaces. The first path with a value counts.

    Attributes:
        id: The step's own id.
        trace: The id of its trace.
        parent: The id of its parent. A step without one is the root of its trace.
        kind: Its type, such as "llm", "GENERATION" or "tool".
        session: The id of its conversation.
        start: When it started.
        end: When it ended.
        version: The agent's version.
    """

    id: str = "id"
    trace: str = "traceId trace_id"
    parent: str = ""
    kind: str = "type"
    session: str = "sessionId session_id thread_id conversation_id"
    start: str = "startTime start_time"
    end: str = "endTime end_time"
    version: str = ""

    def __call__(self, record: Json, reader: RecordReader) -> Iterable[Item]:
        return [self.step(record, reader)]

    def step(self, record: Json, reader: RecordReader, is_unique: bool = False) -> Step:
        """Return the record's step. `is_unique` says that no other trace has a step of this id."""
        id = reader.id_in(record, "", self.id)
        trace = reader.id_in(record, "", self.trace) or id
        if not id or not trace:
            raise KeyError(self.id.split()[0])
        # A platform that took the step as a span keeps the span's attributes.
        attributes = mapping(mapping(record.get("metadata")).get("attributes"))
        name = str(decoded(record.get("name")) or "")
        is_root = not reader.id_in(record, "", self.parent) if self.parent else trace == id
        given = reader.fields.get(record, "request", "input inputs")
        answer = reader.fields.get(record, "reply", "output outputs")
        stated = decoded(first_at(record, self.kind))
        kind = kind_of(stated, name, attributes, is_root)
        if not stated and kind == "mark" and _asks_a_model(given, reader):
            kind = "model"
        day_first = reader.options.day_first
        step = Step(
            id if is_unique else f"{trace}/{id}",
            kind,
            trace,
            seconds_of(decoded(reader.fields.get(record, "time", self.start)), day_first),
            seconds_of(decoded(first_at(record, self.end)), day_first),
            session=reader.id_in(record, "id", self.session)
            or reader.id_in(attributes, "id", SESSIONS),
            version=reader.id_in(record, "version", self.version),
            nested=not is_root,
        )
        if kind != "tool":
            return with_exchange(step, parsed_cell(given), parsed_cell(answer), reader)
        if not mapping(answer) and (error := reader.id_in(record, "", "error")):
            answer = f"Error: {error}"
        tool = first(attributes, *TOOL_NAMES) or name
        return with_call(step, tool, first(attributes, *CALL_IDS), given, answer)


def _asks_a_model(given: object, reader: RecordReader) -> bool:
    return holds_chat(mapping(given).get("messages") or given, reader)


OBSERVATION = RunLayout(parent="parentObservationId parent_observation_id")
_TRACE = RunLayout(trace="id", kind="", start="timestamp", end="", version="version release")
_METADATA = ("metadata", "custom_metadata", "extra.metadata")
_RUN = RunLayout(
    kind="run_type",
    # A run's own session_id names its project.
    session=" ".join([*(f"{m}.{key}" for key in _THREAD_KEYS for m in _METADATA), "thread_id"]),
    version=" ".join(f"{metadata}.revision_id" for metadata in _METADATA),
)


def read_langfuse_trace(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read a Langfuse trace, and the observations that come with it."""
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    # Without its metadata, which describes the root span and would make the trace a model call.
    yield _TRACE.step(trace | {"metadata": None}, reader, is_unique=True)
    for entry in decoded(record.get("observations") or trace.get("observations")) or ():
        if isinstance(entry, dict):  # Langfuse's listing gives only the observations' ids.
            yield attempt(OBSERVATION.step, {"traceId": trace["id"], **entry}, reader)


def read_langfuse_download(record: Json, reader: RecordReader) -> Iterable[Item] | None:
    """Read one trace as Langfuse's page downloads it, under the key `trace`."""
    is_trace = isinstance(record["trace"], dict) and "id" in record["trace"]
    return read_langfuse_trace(record, reader) if is_trace else None


def read_langsmith_run(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read one LangSmith run, and the runs that are nested in it."""
    return (attempt(_RUN.step, run, reader, True) for run in reader.state(_Halves).add(record))


def is_respelled(keys: tuple[str, ...], reader: RecordReader) -> bool:
    """Return whether keys are a platform's in another spelling, as "Trace ID" is for trace_id."""
    usual = tuple(map(_usual_key, keys))
    return usual != keys and "trace_id" in usual and not {"type", "run_type"}.isdisjoint(usual)


def read_respelled(record: Json, reader: RecordReader) -> Iterable[Item]:
    """Read a platform's record under the usual spelling of its keys."""
    return reader.read({_usual_key(key): value for key, value in record.items()})


def _usual_key(key: str) -> str:
    return _PLATFORM_KEYS.get(squeezed(key), key)


class _Halves(FileState):
    """LangSmith's SDK sends a run in two halves, so the first waits here for the second."""

    def __init__(self) -> None:
        self._waiting: dict[str, Json] = {}

    def add(self, record: Json) -> Iterator[Json]:
        id = str(first(record, "id", "run_id") or record["dotted_order"][-_UUID_LENGTH:])
        given = {name: value for name, value in record.items() if value is not None}
        run = self._waiting.pop(id, {}) | given | {"id": id}
        if "run_type" in run and "end_time" in run:
            yield run
        else:
            self._waiting[id] = run
        for child in decoded(record.get("child_runs")) or ():
            yield from self.add(child)

    def finish(self, reader: RecordReader) -> list[Item]:
        runs = (run for run in self._waiting.values() if "run_type" in run)
        return [attempt(_RUN.step, run, reader, True) for run in runs]
