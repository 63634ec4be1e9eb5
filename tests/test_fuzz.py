"""Whatever reaches a parser is read rightly or refused by name, in steps that grow with its size.

FUZZ_TIMES=50 tries that many times more examples, and new ones on each run.
"""

import csv
import html
import io
import json
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentguard import Guard, InputError
from agentguard.messages import Extractor, Toolbox, ToolCall
from agentguard.messages.markup import find_calls
from agentguard.pages import render
from agentguard.store import temporary_store
from agentguard.traces import Masker, Step
from agentguard.traces.assembler import assemble
from agentguard.traces.files.json_text import json_records
from agentguard.traces.files.sheets import HeaderTest, csv_records
from agentguard.traces.formats.catalog import FORMATS
from agentguard.traces.formats.records import RecordReader
from agentguard.traces.formats.times import seconds_of
from agentguard.web import build_app
from agentguard.web.dashboard.conversations import details
from agentguard_envs import make
from agentguard_envs.bash import tasks
from testkit.chats import calls, otlp, result, says, span, user
from testkit.provider import served

TIMES = int(os.environ.get("FUZZ_TIMES", 1))


def examples(count):
    return settings(
        max_examples=count * TIMES, derandomize=TIMES == 1, suppress_health_check=list(HealthCheck)
    )


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


_KEYS = (
    "messages role content parts type text tool_calls function name arguments id tool_call_id "
    "trace_id span_id attributes gen_ai.input.messages gen_ai.prompt.0.role run_type end_time "
    "inputs outputs observations data choices lc kwargs properties anyOf enum default $ref"
)
_WORDS = ["user", "assistant", "tool", "llm", "text", "tool_use", "string", "GENERATION", "#", "{}"]
_ODD = [None, True, 0, -1, 10**30, 1e308, "", "\0", "\ud800", "[" * 2000, "2026-01-01"]
ANY_JSON = st.recursive(
    st.sampled_from(_ODD + _WORDS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4)
    ),
    max_leaves=6,
)

CHAT = [user("q"), calls("f", n=1), result("r"), says("a")]
BLOCKS = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]},
]
SPANS = otlp(span(1, 1, 0, CHAT[:1], CHAT[1]), span(1, 2, 1, CHAT[:3], CHAT[3]))
RUN = {"id": "1", "trace_id": "1", "run_type": "llm", "start_time": 1, "end_time": 2}
RECORDS = [
    {"id": "1", "messages": CHAT, "tools": [], "started": 1, "agent_version": "v"},
    {"system": "s", "messages": BLOCKS},
    SPANS,
    RUN | {"inputs": {"messages": CHAT[:3], "tools": []}, "outputs": {"choices": [CHAT[3]]}},
    {
        "id": "t",
        "sessionId": "s",
        "observations": [
            {"id": "1", "type": "GENERATION", "input": CHAT[:1], "output": CHAT[1]},
            {"id": "2", "type": "TOOL", "name": "f", "input": {"n": 1}, "output": "r"},
            {"id": "3", "type": "GENERATION", "input": BLOCKS, "output": "a"},
        ],
    },
]


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@st.composite
def damaged(draw, *records):
    """Random JSON alone would rarely get past recognising the format."""
    record = json.loads(json.dumps(draw(st.sampled_from(records))))
    places = list(places_in(record))
    for at in draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=2)):
        holder, key = places[at]
        holder[key] = draw(ANY_JSON)
    return record


@pytest.fixture(scope="module")
def scratch():
    with temporary_store() as store:
        yield store


@pytest.fixture(scope="module")
def client(scratch):
    with (
        served(build_app(Guard(store=scratch), "agent", "operator")) as url,
        httpx2.Client(base_url=url.removesuffix("/v1")) as opened,
    ):
        yield opened


@examples(60)
@given(damaged(*RECORDS) | ANY_JSON, st.sampled_from(["none", "personal"]))
def test_a_damaged_record_costs_no_other_and_what_is_kept_can_be_shown(scratch, record, redact):
    path = scratch.database.path.with_name("in.jsonl")
    good = json.dumps({"id": "good", "messages": CHAT})
    path.write_text(f"{good}\n{json.dumps(record)}\n{good}")
    report = scratch.import_files(path, redact=redact)
    assert scratch.get("good").messages == CHAT
    for conversation in scratch.conversations(report.ids):
        assert {m["role"] for m in conversation.messages} <= {"system", "user", "assistant", "tool"}
        json.dumps(conversation.to_json(), allow_nan=False)
        render("conversation.html", **details(scratch, conversation.id), user={}).encode()
    scratch.delete(*report.ids - {"good"})


@examples(30)
@given(st.lists(damaged(*RECORDS), min_size=1, max_size=2), st.sampled_from([None, 1]), st.data())
def test_an_array_is_the_same_in_any_pieces_and_a_cut_is_reported(records, indent, data):
    text = json.dumps(records, indent=indent)
    cut = data.draw(st.integers(2, len(text) - 1))
    rest = io.StringIO(text[cut:])
    assert [record for _, record in json_records(text[:cut], rest)] == records
    assert isinstance(list(json_records(text[:cut], io.StringIO()))[-1][1], InputError)


CELLS = made_of(*'a,;|"\t\n=\0é', "id", "[1]", "x y")


@examples(30)
@given(st.lists(CELLS, min_size=1, max_size=4), st.sampled_from(",;\t|"), st.booleans())
def test_any_cells_come_back_from_a_table(cells, separator, has_title):
    file = io.StringIO()
    rows = [["Chats"], []] * has_title + [["ID", "Role", "Text"], *([7, "user", c] for c in cells)]
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
    header = HeaderTest(RecordReader(FORMATS).recognises, str)
    records = csv_records(file.getvalue(), io.StringIO(), header)
    assert [record["Text"] for _, record in records] == cells


_TIME_PIECES = [*"0129/.:-+ TZ", "2026", "31", "March", "PM", "UTC", "IST", "e9", "9" * 30, "²"]


@examples(75)
@given(made_of(*_TIME_PIECES))
def test_any_text_is_a_time_that_can_be_shown_or_is_refused(text):
    with suppress(InputError):
        assert datetime.fromtimestamp(seconds_of(text) or 0, UTC).year >= 1970


@examples(30)
@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.integers(-11, 12),
    st.sampled_from(["%d/%m/%Y %H:%M:%S %z", "%b %d %Y %I:%M:%S %p GMT%z", "%Y/%m/%d %X%z"]),
)
def test_a_time_comes_back_from_its_spellings(moment, hours, spelling):
    moment = moment.replace(microsecond=0, tzinfo=timezone(timedelta(hours=hours)))
    assert seconds_of(moment.strftime(spelling), day_first=True) == moment.timestamp()


def post_spans(client, body, kind):
    headers = {"authorization": "Bearer agent", "content-type": f"application/{kind}"}
    return client.post("/v1/traces", content=body, headers=headers).status_code


@examples(20)
@given(damaged(SPANS))
def test_damaged_otlp_json_is_never_the_servers_error(client, document):
    assert post_spans(client, json.dumps(document), "json") in (200, 400)


@examples(20)
@given(st.integers(0, 80), st.binary(min_size=1, max_size=3))
def test_damaged_protobuf_is_never_the_servers_error(client, at, noise):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    one = spans.add(trace_id=b"t", span_id=b"s", start_time_unix_nano=2**63)
    one.attributes.add(key="gen_ai.input.messages").value.string_value = json.dumps(CHAT[:1])
    body = bytearray(request.SerializeToString())
    body[at : at + len(noise)] = noise
    assert post_spans(client, bytes(body), "x-protobuf") in (200, 400)


@examples(20)
@given(
    st.sampled_from(["/", "/conversations", "/calibration", "/inbox"]),
    st.sampled_from(["days", "q", "goal", "status", "page", "percent", "audits"]),
    made_of(*"019.-%'\0<", "e300", "e-300", "nan", "9" * 20),
)
def test_any_query_is_answered_or_refused(client, path, name, value):
    answer = client.get(path, params={name: value}, headers={"authorization": "Bearer operator"})
    assert answer.status_code in (200, 400)


@examples(30)
@given(made_of(*"<>&\"'a\x1b\x7f\u202e\u200f\U000e0041\ud800", "</pre>", "<script>"))
def test_a_page_shows_every_character_as_text(text):
    page = render("error.html", status=400, message=f"@@{json.dumps(text, ensure_ascii=False)}@@")
    shown = page.split("@@")[1]
    assert shown.isprintable()
    assert "<" not in shown
    assert json.loads(html.unescape(shown)) == text


_CALL_PIECES = [
    *("<tool_call>", "<function=f>", "</function>", "<parameter=n>", "</parameter>", "f[ARGS]"),
    *('{"name": "f", "arguments": ', '{"n": ', "}", "7", '"x"', "[" * 2000, "9" * 5000, "\ud800"),
]


@examples(60)
@given(made_of(*_CALL_PIECES), ANY_JSON, ANY_JSON)
def test_any_call_to_any_schema_can_be_judged_and_stored(text, schema, arguments):
    box = Toolbox([{"name": "f", "parameters": {"properties": {"n": schema}}}])
    tagged = "<function=f><parameter=n>7</parameter></function>"
    found = [written.call for written in find_calls(tagged + text, 0, box).calls]
    for call in (*found, ToolCall.from_json("f", arguments), ToolCall.from_json(text, text)):
        assert ToolCall.model_validate_json(call.model_dump_json()) == call
        hash(box.meaning(call))
        with suppress(InputError):
            assert box.problem(call) or call.unparsed is None


@examples(30)
@given(made_of("ls", " ", "\n", "`", "```", "é"), st.sampled_from(["", "sh", "c++ "]))
def test_fenced_code_comes_back_whole(code, language):
    fence = "`" * max(3, code.count("`") + 1)
    text = f"Run it.\n{fence}{language}\n{code}\n{fence}\nDone."
    assert text[slice(*Extractor.of("code").find(text).span)] == code.strip()


@examples(40)
@given(made_of(*"a \"\\',:{é\n"), st.sampled_from(["password", "api_key"]))
def test_no_end_of_a_named_secret_is_left(start, name):
    written = json.dumps({name: f"x{start}hunter2"})
    call = calls("f")
    call["tool_calls"][0]["function"]["arguments"] = f'{{"a": {written}, "a": 1}}'
    messages = [result(written), call, user("") | json.loads(written), user("x --token hunter2")]
    assert "hunter2" not in json.dumps(Masker().messages(messages))


def test_names_that_mask_alike_keep_their_values():
    masked = Masker("personal").value({"a@example.com": 1, "b@example.com": 2})
    assert masked == {"[email]": 1, "[email] 1": 2}


def parallel(count):
    return says(None) | {"tool_calls": [calls("f", f"c{n}", n=n)["tool_calls"][0] for n in count]}


def answered(count):
    return [user("q"), parallel(count), *(result("r", f"c{n}") for n in reversed(count))]


def asking(n):
    return [user(f"q{n}"), says(f"a{n}")]


GROWING = {
    "results in a history": lambda count: [Step("", "model", inputs=answered(count))],
    "results in spans": lambda count: [
        Step("", "model", "t", 1, 2, [], [user("q")], [parallel(count)]),
        *(Step("", "tool", "t", 3 + n, 1e6 + n, [], [parallel([n])], [result("r")]) for n in count),
    ],
    "strange histories": lambda count: [
        Step("", "model", inputs=[m for n in count for m in asking(side + str(n))]) for side in "ab"
    ],
    "retries": lambda count: [
        Step(str(n), "model", inputs=[user("q")], outputs=[says(str(n))]) for n in count
    ],
}


def lines_run(function, *arguments):
    """Unlike time, this is the same on a busy machine."""
    count, before = 0, sys.gettrace()

    def counting(*_):
        nonlocal count
        count += 1
        return counting

    sys.settrace(counting)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("name", GROWING)
def test_assembling_twice_as_much_is_twice_the_work(name):
    small, large = (lines_run(assemble, GROWING[name](range(size))) for size in (200, 400))
    assert large < 2.2 * small


def test_linking_twice_as_many_results_is_twice_the_work():
    reads = (RecordReader(FORMATS).read({"messages": answered(range(size))}) for size in (200, 400))
    small, large = (lines_run(list, read) for read in reads)
    assert large < 2.2 * small


TASK = {"id": "a", "question": [[user("q")]], "function": []}
SIMPLE, ANSWERS = "BFCL_v4_simple_python.json", "possible_answer/BFCL_v4_simple_python.json"
MANIFEST = {"entries": [{"path": "/a", "mtime": 1.7e12}]}


@pytest.mark.parametrize(
    ("env", "files", "fault"),
    [
        ("bfcl", {SIMPLE: ""}, "at least 1 item"),
        ("bfcl", {SIMPLE: TASK, ANSWERS: ""}, "lacks a"),
        ("bfcl", {SIMPLE: TASK | {"question": [[{"role": "User"}]]}}, "0/question/0/0/role"),
        ("bash", {"nl2bash_fs_1.json": [{"gold": "ls"}], "fs_1.manifest.json": {}}, "0/query"),
        (
            "bash",
            {"nl2bash_fs_1.json": [{"query": "q", "gold": "ls"}], "fs_1.manifest.json": MANIFEST},
            "entries/0/mtime",
        ),
        (
            "webshop",
            {"items_shuffle.json": [{"asin": "A"}], "items_ins_v2.json": {}},
            "product 1 .* 'name' is missing",
        ),
    ],
)
def test_damaged_benchmark_data_is_named_and_not_scored(tmp_path, monkeypatch, env, files, fault):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("" if content == "" else json.dumps(content))
    with pytest.raises(InputError, match=fault):
        tasks.original(tmp_path)["1:0"].file_system() if env == "bash" else make(env, data=tmp_path)
