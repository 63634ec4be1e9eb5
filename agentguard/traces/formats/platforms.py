"""Langfuse's traces and observations, and LangSmith's runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentguard.messages import Json
from agentguard.traces.conversation import Step, stated_id
from agentguard.traces.dialects import decoded, first, read_exchange
from agentguard.traces.faults import attempt
from agentguard.traces.formats.conventions import SESSIONS, kind_named, with_call
from agentguard.traces.formats.records import FileState, Item, RecordReader
from agentguard.traces.formats.times import seconds_of

_UUID_LENGTH = 36


def _filled(step: Step, name: Any, call_id: Any, given: Any, answer: Any) -> Step:
    if step.kind == "tool":
        return with_call(step, name, call_id, given, answer)
    if step.kind == "mark":
        return step
    given = decoded(given)
    if isinstance(given, dict) and isinstance(given.get("tools"), list):
        step.tools = given["tools"]
    inputs, outputs = read_exchange(given, decoded(answer))
    return replace(step, inputs=inputs, outputs=outputs)


def _mapping(value: Any) -> Json:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def read_observation(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read one Langfuse observation."""
    yield _observation(record)


def read_trace(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read a Langfuse trace, and the observations that come with it."""
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    yield _trace(trace)
    for entry in record.get("observations") or trace.get("observations") or ():
        if isinstance(entry, dict):  # Langfuse's listing gives only the observations' ids.
            yield attempt(_observation, {"traceId": trace["id"], **entry})


def read_run(record: Json, reader: RecordReader) -> Iterator[Item]:
    """Read one LangSmith run, and the runs that are nested in it."""
    return (attempt(_run_step, run) for run in reader.state(_Runs).add(record))


def _observation(record: Json) -> Step:
    attributes = _mapping(_mapping(record.get("metadata")).get("attributes"))
    trace = str(first(record, "traceId", "trace_id"))
    is_root = not first(record, "parentObservationId", "parent_observation_id")
    step = Step(
        f"{trace}/{record['id']}",
        kind_named(record["type"], is_root),
        trace,
        seconds_of(first(record, "startTime", "start_time")),
        seconds_of(first(record, "endTime", "end_time")),
        session=stated_id(first(record, "sessionId", "session_id") or first(attributes, *SESSIONS)),
        nested=not is_root,
    )
    call_id = attributes.get("gen_ai.tool.call.id")
    return _filled(step, record.get("name"), call_id, record.get("input"), record.get("output"))


def _trace(record: Json) -> Step:
    """The trace's own input and output, which count where its observations lack them."""
    step = Step(
        str(record["id"]),
        "turn",
        str(record["id"]),
        seconds_of(record.get("timestamp")),
        session=stated_id(first(record, "sessionId", "session_id")),
        version=_text(first(record, "version", "release")),
    )
    return _filled(step, None, None, record.get("input"), record.get("output"))


class _Runs(FileState):
    """LangSmith's SDK sends a run in two halves, so the first waits for the second."""

    def __init__(self) -> None:
        self._halves: dict[str, Json] = {}

    def add(self, record: Json) -> Iterator[Json]:
        id = str(record.get("id") or record["dotted_order"][-_UUID_LENGTH:])
        given = {name: value for name, value in record.items() if value is not None}
        run = self._halves.pop(id, {}) | given | {"id": id}
        if "run_type" in run and "end_time" in run:
            yield run
        else:
            self._halves[id] = run
        for child in record.get("child_runs") or ():
            yield from self.add(child)

    def finish(self, reader: RecordReader) -> list[Item]:
        return [attempt(_run_step, run) for run in self._halves.values() if "run_type" in run]


def _run_step(run: Json) -> Step:
    metadata = _mapping(_mapping(run.get("extra")).get("metadata")) | _mapping(run.get("metadata"))
    trace = str(run.get("trace_id") or run["id"])
    step = Step(
        run["id"],
        kind_named(run["run_type"], trace == run["id"]),
        trace,
        seconds_of(run.get("start_time")),
        seconds_of(run.get("end_time")),
        # The run's own session_id names its project.
        session=stated_id(first(metadata, "thread_id", "session_id", "conversation_id")),
        version=_text(metadata.get("revision_id")),
        nested=trace != run["id"],
    )
    answer = run.get("outputs")
    if step.kind == "tool" and not answer and run.get("error"):
        answer = f"Error: {run['error']}"
    return _filled(step, run.get("name"), None, run.get("inputs"), answer)
