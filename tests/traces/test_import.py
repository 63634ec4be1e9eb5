import gzip
import json
import os
import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard import InputError
from agentguard.cli import build
from agentguard.store import temporary_store
from agentguard.traces import Conversation, Step
from agentguard.traces.assembler import assemble
from agentguard.traces.conversation import iso
from agentguard.traces.formats import json_text, sheets
from agentguard.traces.formats.labels import read_outcomes
from agentguard.traces.formats.times import seconds_of
from testkit.chats import calls, otlp, outline, result, says, span, texts, user
from testkit.cli import agentguard

# For each file: its conversations, their messages, and the outline of the longest.
PINNED = {
    "lingua__tool_followup": (1, 3, "u a[get_weather] t"),
    "lingua__tool_response": (1, 1, "a[get_weather]"),
    "assistant-dialog": (73, 197, None),
    "kitaru": (10, 84, None),
    "langfuse__claude": (1, 5, "u a[mcp__weather__get_weather][mcp__weather__get_weather] t t a"),
    "langfuse__langgraph": (1, 5, "u u a[Web-Search] t a"),
    "langfuse__openai": (1, 4, "u a[get_weather] t a"),
    "langsmith-sdk__langsmith_js": (1, 2, "u a"),
    "langsmith-sdk__langsmith_py": (1, 2, "u a"),
    "skills": (1, 8, "s u a[get_database_schema][execute_sql_query] t t a[execute_sql_query] t a"),
    "fine-tuning": (10, 30, None),
    "ASSERT": (1, 18, None),
    "agent-prism": (1, 2, "u a"),
    "evals__openai_agents_openinference": (1, 5, "s u a[ask_math_specialist] t a"),
    "Agent-EvalKit": (1, 12, " ".join(["u a[web_search] t a[web_search] t a"] * 2)),
    "evals__openai_agents_genai": (
        1,
        7,
        "s u a[ask_research_specialist] t a[ask_math_specialist] t a",
    ),
    "evals__pydantic": (1, 5, "s u a[get_weather] t a"),
    "jaeger": (1, 9, "s u a a[list_dashboards] t a[search_traces] t a[summarize_findings] t"),
    "agentevals__helm": (1, 3, "s u a"),
    "agentevals__tempo": (1, 5, "s u a[helm_list_releases] t a"),
    "LLaMA": (300, 1914, None),
}


def imported(tmp_path, content, name="in.txt", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with temporary_store() as store:
        report = store.import_files(tmp_path / name, **options)
        assert store.import_files(tmp_path / name, **options).new_messages == 0
        return list(store.conversations()), [
            str(f).removeprefix(str(tmp_path / name)) for f in report.faults
        ]


@pytest.mark.parametrize("name", PINNED)
def test_each_public_export_yields_what_it_holds(shared_data, tmp_path, name):
    (path,) = shared_data.glob(f"exports/*/{name}*")
    found, faults = imported(tmp_path, path.read_bytes())
    count, size, shape = PINNED[name]
    assert (len(found), sum(len(c.messages) for c in found), faults) == (count, size, [])
    assert shape in (None, outline(found[0].messages))
    for conversation in found:
        ids = [c["id"] for m in conversation.messages for c in m.get("tool_calls") or ()]
        answered = [m["tool_call_id"] for m in conversation.messages if m["role"] == "tool"]
        assert set(answered) <= set(ids)
        assert len(set(answered)) == len(answered)


@pytest.mark.parametrize(
    "name", ["banking77", "intercode_sql_bash", "star", "tau_bench", "webshop_react"]
)
def test_public_conversations_come_back_as_they_went_in(shared_data, lite, name):
    path = shared_data / "conversations" / f"{name}.jsonl.gz"
    assert lite.import_files(path, redact="none").faults == []
    records = list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    assert [conversation.to_json() for conversation in lite.conversations()] == records


ROWS = [
    ["conversation_id", "role", "text", "time"],
    ["1", "assistant", 'Yes; "really",\ntwice', "2026-03-14 10:00:05"],
    ["1", "user", "Größe?", "2026-03-14 10:00:00"],
    ["2", "Customer", "yes", "2026-03-14 11:00:00"],
    ["2", "Customer", "yes", "2026-03-14 11:00:00"],
]


def table(separator=",", rows=ROWS):
    return "".join(separator.join('"' + c.replace('"', '""') + '"' for c in r) + "\n" for r in rows)


@pytest.mark.parametrize(
    "content",
    [
        table(),
        "\ufeff" + table().replace("\n", "\r\n"),
        table(";"),
        "sep=;\n" + table(";"),
        table("\t").encode("utf-16"),
        gzip.compress(table().encode()),
        "Support chats, March\n,,,\n" + table().replace('00"\n', '00"\n\n,,,\n'),
        table().replace("conversation_id", "Conversation ID").replace("role", "ROLE"),
        table().replace("2026-03-14", "14.03.2026"),
        table().replace("2026-03-14", "3/14/2026"),
        table().replace("2026-03-14", "March 14, 2026"),
    ],
    ids=range(11),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    found, faults = imported(tmp_path, content)
    assert (list(map(texts, found)), faults) == (
        [["Größe?", 'Yes; "really",\ntwice'], ["yes", "yes"]],
        [],
    )
    assert found[0].to_json()["started"] == "2026-03-14T10:00:00Z"


def test_an_ambiguous_date_is_settled_by_a_later_row_or_an_option(tmp_path):
    vague = table().replace("2026-03-14", "02/03/2026")
    found, (fault,) = imported(tmp_path, vague)
    assert not found
    assert "--day-first" in fault
    for content, options in ((vague, {"day_first": True}), (vague + "3,user,hi,25/03/2026\n", {})):
        assert (
            imported(tmp_path, content, **options)[0][0]
            .to_json()["started"]
            .startswith("2026-03-02")
        )


def test_unusual_columns_roles_and_encodings_can_be_named(tmp_path):
    content = "Vorgang;Wer;Inhalt\n7;Kunde;Grüße\n7;bot;Hallo\n".encode("cp1252")
    columns = {"id": "Vorgang", "role": "wer", "text": "Inhalt"}
    assert "--column" in imported(tmp_path, content)[1][0]
    assert "--encoding" in imported(tmp_path, content, columns=columns)[1][0]
    assert "--role" in imported(tmp_path, content, columns=columns, encoding="cp1252")[1][0]
    found, _ = imported(
        tmp_path, content, columns=columns, encoding="cp1252", roles={"kunde": "user"}
    )
    assert texts(found[0]) == ["Grüße", "Hallo"]


def write_tables(folder, *tables):
    for name, rows in enumerate(tables):
        (folder / f"{name}.csv").write_text("id,role,text\n" + rows)


@pytest.mark.parametrize(
    ("id", "shared_ids"),
    [
        ("71", True),
        ("7f3a", False),
        ("jo1@a.example", False),
        ("12345678-1234-4321-abcd-123456789012", False),
    ],
)
def test_a_later_file_carries_a_conversation_on(store, tmp_path, id, shared_ids):
    write_tables(tmp_path, f"{id},user,yes\n{id},bot,Sure?\n", f"{id},user,hm\n{id},user,yes\n")
    store.import_files(tmp_path, shared_ids=shared_ids)
    store.import_files(tmp_path)
    assert list(map(texts, store.conversations())) == [["yes", "Sure?", "hm", "yes"]]


@pytest.mark.parametrize("together", [True, False])
def test_files_that_each_count_from_one_stay_apart_and_copies_do_not(lite, tmp_path, together):
    earlier = "1,user,hi\n1,bot,a\n2,user,b\n"
    write_tables(tmp_path, earlier, "1,user,hi\n1,bot,x\n2,user,y\n", earlier + "2,bot,c\n")
    for path in [tmp_path] if together else sorted(tmp_path.glob("*.csv")):
        lite.import_files(path)
    lite.import_files(tmp_path)
    assert sorted(map(texts, lite.conversations())) == [["b", "c"], ["hi", "a"], ["hi", "x"], ["y"]]
    assert texts(lite.get("2")) == ["b", "c"]


def numbered(who, numbers, form="{}"):
    return "".join(f"{form.format(n)},user,{who} {n}\n" for n in numbers)


@pytest.mark.parametrize("form", ["{}.0", "conv_{:04}", "2026-{}-a"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(600, 0, -1), range(600, 0, -1)),
        (range(30, 0, -1), range(600, 0, -1)),
        (range(1, 31), [n for n in range(2, 31) if n % 7]),
        ([1], [1]),
        (range(1001, 1031), range(1001, 1031)),
        (range(25, 31), range(1, 31)),
        (range(1, 40), [1, 2, 7, 40]),
    ],
    ids=["down", "from far above", "some left out", "one each", "from 1001", "expired", "few"],
)
def test_numbered_files_stay_apart_however_they_count(lite, tmp_path, form, first, second):
    write_tables(tmp_path, numbered("a", first, form), numbered("b", second, form))
    lite.import_files(tmp_path)
    expected = [[f"a {n}"] for n in first] + [[f"b {n}"] for n in second]
    assert list(map(texts, lite.conversations())) == expected
    assert lite.import_files(tmp_path).new_messages == 0


@pytest.mark.parametrize("id", ["1", "+15550101234", "x" * 199 + "1"], ids=len)
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_suffix_stays_as_its_conversation_grows_and_a_delete_names_it(store, tmp_path, kind, id):
    def import_(*said):
        rows = "id,role,text\n" + "".join(f"{id},user,{text}\n" for text in said)
        chat = json.dumps({"id": id, "messages": list(map(user, said))})
        (tmp_path / "in").write_text(rows if kind == "csv" else chat)
        return store.import_files(tmp_path / "in", redact="personal").suffixed

    assert import_("hi", "a") == []
    (second,), (third,) = import_("hi", "b"), import_("hi", "c")
    assert import_("hi", "b", "more") == [second]
    with pytest.raises(InputError, match=third[-9:]):
        store.delete(id, second)
    assert store.delete(id, second, exact=True) == 2
    assert import_("hi", "c", "more") == store.ids() == [third]
    assert store.delete(id, id + third[-9:]) == 1


def test_tables_that_wait_in_one_batch_take_different_suffixes(lite, tmp_path):
    write_tables(tmp_path, *(f"1,bot,hi\n1,user,{name}\n" for name in "abc"))
    lite.import_files(tmp_path)
    assert list(map(texts, lite.conversations())) == [["hi", name] for name in "abc"]


def test_the_commands_tell_of_suffixes(lite, tmp_path):
    write_tables(tmp_path, "2,user,a\n", "2,user,b\n")
    done = agentguard("import", tmp_path, "--store", lite.location, "--json")
    (other,) = json.loads(done.stdout)["suffixed"]
    assert f"had them: 1, such as '{other}'" in done.stderr
    assert agentguard("delete", "2", "--exact", "--store", lite.location).returncode == 0
    done = agentguard("delete", "2", "--store", lite.location)
    assert (done.returncode, other in done.stderr, lite.ids()) == (1, True, [other])


def write_file_or_pipe(path, content, is_pipe):
    if is_pipe:
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[content]).start()
    else:
        path.write_bytes(content)


@pytest.mark.parametrize("is_pipe", [True, False])
def test_a_table_that_is_cut_off_keeps_its_whole_rows(lite, tmp_path, is_pipe):
    said = [f"{n} {random.Random(n).randbytes(300).hex()}" for n in range(400)]
    content = "id,role,text\n" + "".join(f"{n},user,{text}\n" for n, text in enumerate(said))
    write_file_or_pipe(tmp_path / "in", gzip.compress(content.encode())[:-200], is_pipe)
    (fault,) = lite.import_files(tmp_path / "in").faults
    kept = [text for conversation in lite.conversations() for text in texts(conversation)]
    assert ("ended before" in fault.reason, len(kept) > 350) == (True, True)
    assert kept == said[: len(kept)]


@pytest.mark.parametrize("is_pipe", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_long_table_is_read_whole_from_a_file_or_a_pipe(lite, tmp_path, encoding, is_pipe):
    content = "id,role,text\n" + numbered("é" * 999, range(200, 0, -1))
    packed, path = gzip.compress(content.replace("\n", "\r\n").encode(encoding)), tmp_path / "in"
    write_file_or_pipe(path, packed, is_pipe)
    assert lite.import_files(path).faults == []
    assert list(map(texts, lite.conversations())) == [
        [f"{'é' * 999} {n}"] for n in range(200, 0, -1)
    ]


@pytest.mark.parametrize("name", ["timeUnixNano", "time_unix_nano", "observed_time_unix_nano"])
def test_a_log_record_keeps_its_time_in_either_spelling(tmp_path, name):
    record = {"trace_id": "1", "event_name": "gen_ai.user.message", "body": "hi", name: 17 * 10**17}
    document = {"resource_logs": [{"scope_logs": [{"log_records": [record]}]}]}
    (found,), _ = imported(tmp_path, json.dumps(document))
    assert found.started == 1_700_000_000


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("20260314", "2026-03-14T00:00:00Z"),
        ("20260314100000", "2026-03-14T10:00:00Z"),
        ("2026-03-14 10:00 PST", "2026-03-14T18:00:00Z"),
        ("2026-03-14 10:00 UTC+2", "2026-03-14T08:00:00Z"),
        ("Sat Mar 14 2026 10:00:00 GMT+0200 (Eastern European Time)", "2026-03-14T08:00:00Z"),
        ("01.02.2026", "2026-02-01T00:00:00Z"),
        ("March 14", None),
        ("10:00", None),
    ],
)
def test_a_time_is_read_as_it_was_meant(written, meant):
    seconds = seconds_of(written)
    assert (seconds and iso(seconds)) == meant


@pytest.mark.parametrize("written", ["01/02/2026", "2026-03-14 10:00 IST"])
def test_an_ambiguous_time_is_not_guessed(written):
    with pytest.raises(InputError, match="write it as"):
        seconds_of(written)


def test_a_bad_option_exports_and_deletes_nothing(lite):
    lite.add([Conversation("1", [user("a")])])
    for command in (["delete", "1", "--keep", "a week"], ["export", "--since", "March 14"]):
        done = agentguard(*command, "--store", lite.location)
        assert (done.returncode, done.stdout, command[-2] in done.stderr) == (1, "", True)
    assert lite.ids() == ["1"]


def test_outcomes_that_disagree_are_refused(tmp_path):
    (tmp_path / "o.csv").write_text("id,success\na,yes\na,yes\na,no\n")
    with pytest.raises(InputError, match=r"o.csv:4: 'a' is listed as both"):
        read_outcomes(tmp_path / "o.csv")


@pytest.mark.parametrize(
    ("content", "kept", "fault"),
    [
        ('[{"messages": [["user", "a"]]},\n', 1, ":2: the file ends inside an array"),
        (b'[{"messages": [["user", "\xe9"]]},\n{"messages": [["user", "a"]]}]', 1, ":1: the text"),
        ('{"messages": [["user", "a"]], "x": ' + "[" * 200 + "]" * 200 + "}", 0, "200 levels"),
        ("id,role,text\n1,user,a\n1,user," + "b" * 2000, 1, ":3: a row is over"),
        ('id,role,text\n1,user,a\n1,user,"b' + "\n1,user,c" * 300, 1, ":3: a row is over"),
        ("id,role,text\n1,x'; ls,a", 0, """--role 'x'"'"'; ls=user'"""),
    ],
    ids=range(6),
)
def test_what_is_cut_short_or_past_a_limit_is_named(tmp_path, monkeypatch, content, kept, fault):
    monkeypatch.setattr(sheets, "MAX_ROW", 1000)
    found, (reason,) = imported(tmp_path, content)
    assert (len(found), fault in reason) == (kept, True)


def test_a_number_too_large_for_json_is_missing(tmp_path):
    (found,), _ = imported(tmp_path, '{"messages": [["user", "a"]], "cost": 1e999}')
    assert found.extras == {"cost": None}


def test_a_bad_record_is_placed_and_the_good_ones_are_kept(tmp_path):
    good = json.dumps({"messages": [user("hi")]})
    lines = [
        "# broken",
        good,
        "",
        '{"messages": [{"role": "wizard", "content": "x"}]}',
        "[" * 10**5,
        good,
        '{"a": 1}',
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    done = agentguard("import", tmp_path / "in.jsonl", "--store", tmp_path / "s.db", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["conversations"]) == (1, 2)
    assert [fault["line"] for fault in report["faults"]] == [1, 4, 5, 7]
    assert "in.jsonl:4: the role 'wizard'" in done.stderr


def test_an_array_is_streamed_and_its_faults_have_lines(tmp_path, monkeypatch):
    records = [{"id": n, "messages": [user("x" * 3000)]} for n in range(900)]
    records[600]["messages"] = 5
    text = json.dumps(records, indent=1)
    found, faults = imported(tmp_path, text)
    line = text[: text.index('"id": 600')].count("\n")
    assert (len(found), [fault.split(":")[1] for fault in faults]) == (899, [str(line)])
    found, faults = imported(tmp_path, text[: text.index('"id": 300')])
    assert (len(found), len(faults)) == (300, 1)
    monkeypatch.setattr(json_text, "MAX_RECORD", 1 << 20)
    assert "export less" in imported(tmp_path, json.dumps({"data": records}, indent=1))[1][0]


def test_export_and_standard_input_lose_nothing(tmp_path):
    picture = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "data:,"}}],
        "name": "x",
    }
    messages = [picture, calls("f", a=1) | {"refusal": None}, result("nul \0 and \ud800")]
    record = {"id": "a/b", "messages": messages, "rating": 4, "started": "2026-01-01T00:00:00Z"}
    record |= {"ended": "2026-01-02T00:00:00Z", "agent_version": "v2"}
    assert (
        agentguard("import", "--store", tmp_path / "s.db", input=json.dumps(record)).returncode == 0
    )
    assert json.loads(agentguard("export", "--store", tmp_path / "s.db").stdout) == record
    assert "no store at" in agentguard("export", "--store", tmp_path / "typo.db").stderr


def test_one_id_for_two_conversations_overwrites_neither(store):
    for messages in ([user("a")], [user("b")], [user("a"), says("c")], [user("b")]):
        store.add([Conversation("1", messages)])
    assert sorted(map(texts, store.conversations())) == [["a", "c"], ["b"]]


def test_traces_with_no_id_are_joined_by_history_and_strangers_are_not(tmp_path):
    hello = [user("hi"), says("Hello!")]
    spans = [span(n, n, n, hello[:1], hello[1]) for n in (1, 2)]
    spans += [span(n, n, n, [*hello, user(f"q{n}")], says(f"a{n}")) for n in (3, 4)]
    found, _ = imported(tmp_path, json.dumps(otlp(*spans)))
    assert list(map(texts, found)) == [["hi", "Hello!", f"q{n}", f"a{n}"] for n in (3, 4)]


@st.composite
def dialogues(draw):
    messages = []
    for turn in range(draw(st.integers(1, 5))):
        messages.append(user(draw(st.sampled_from(["yes", "no"]))))
        for number in range(draw(st.integers(0, 2))):
            id = f"c{turn}{number}"
            messages += [calls("f", id, n=draw(st.integers(0, 1))), result(f"r{id}", id)]
        messages.append(says(f"answer {turn}"))
    return messages


def steps_of(messages, window):
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    for at, message in enumerate(messages):
        start = [u for u in users if u <= at][-window:][0]
        trace = str(sum(u <= at for u in users))
        if message["role"] == "assistant":
            system = {"role": "system", "content": f"It is {at} o'clock."}
            history = [system, *messages[start:at]]
            yield Step(str(at), "model", trace, at + 1, at + 1.5, [], history, [message], "s")
        elif message["role"] == "tool":
            yield Step(
                str(at), "tool", trace, at + 1, at + 1.5, [], [messages[at - 1]], [message], "s"
            )


@given(dialogues(), st.sampled_from([1, 2, 99]), st.randoms())
def test_no_turn_is_doubled_or_lost_whatever_history_each_span_repeats(messages, window, rng):
    steps = list(steps_of(messages, window))
    rng.shuffle(steps)
    assert assemble(steps)[0][1:] == messages


@settings(max_examples=15)
@given(dialogues(), st.randoms())
def test_batches_in_any_order_and_sent_twice_give_one_result(messages, rng):
    steps = list(steps_of(messages, 99)) * 2
    rng.shuffle(steps)
    with temporary_store() as store:
        for at in range(0, len(steps), 3):
            store.add(steps[at : at + 3])
        assert store.get("s").messages[1:] == messages


def generation(given, answer):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "input": given, "output": answer}


def phoenix(**fields):
    return {
        "context": {"trace_id": "t", "span_id": "s"},
        "parent_id": "p",
        "span_kind": "LLM",
    } | fields


LISTED = '[{"text": "Paris", "label": "place"}]'
ASKED = {"message.role": "user", "message.content": LISTED}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            generation({"args": ["q"], "kwargs": {}}, {"result": "ok", "n": 5}),
            ["q", '{"result": "ok", "n": 5}'],
        ),
        (generation({"user_input": "q"}, 42), ["q", "42"]),
        (generation({"prompts": ["q"]}, {"output": "a"}), ["q", "a"]),
        (phoenix(attributes={"llm": {"input_messages": [{"message": user("q")}]}}), ["q"]),
        (phoenix(**{"attributes.llm.input_messages": [ASKED]}), [LISTED]),
        ({"messages": [user("q")], "response": {"choices": [{"message": says("a")}]}}, ["q", "a"]),
        ({"messages": [user("q")], "created_at": "0001-01-01T00:00:00Z"}, ["q"]),
        (
            otlp(
                span(1, 1, 0, [user("q")], says("a")),
                span(1, 2, 1, [{"role": "system", "content": "Title it."}, user("q")], says("T")),
            ),
            ["Title it.", "q", "a", "T"],
        ),
        ('[Export] chats\nid,role,text\n1,user,"a\n{""b"": 1}"\n', ['a\n{"b": 1}']),
        ("id,role,text,time\n1,user,a,2026-01-01\n1,bot,b,NaT\n1,user,c,2026-01-02\n", list("abc")),
        (
            "id,role,text,time\n1,user,c,2026-01-02\n1,bot,b,2026-01-01\n1,user,a,2026-01-01\n",
            list("abc"),
        ),
        (json.dumps([user("q"), says("a")], indent=1), ["q", "a"]),
        (json.dumps([[user("q"), says("a")]]), ["q", "a"]),
        ('"Chats" of March\nid,role,text\n1,user,q\n', ["q"]),
        ({"messages": [user("q"), result("[" * 5000)]}, ["q", "[" * 5000]),
        ('session,user,message,response\n1,someone,q,"{""result"": 1}"\n', ["q", '{"result": 1}']),
    ],
    ids=range(16),
)
def test_less_usual_shapes_lose_nothing(tmp_path, content, expected):
    found, faults = imported(tmp_path, content if isinstance(content, str) else json.dumps(content))
    assert (list(map(texts, found)), faults) == ([expected], [])


def test_people_who_answer_a_canned_greeting_alike_stay_apart(tmp_path):
    spans = [span(n, n, n, [says("Hello!"), user("cancel")], says(f"a{n}")) for n in (1, 2, 3)]
    assert len(imported(tmp_path, json.dumps(otlp(*spans)))[0]) == 3


@pytest.mark.parametrize(("value", "read"), [("2026-03-14", "2026-03-14T00:00:00Z"), (12.5, None)])
def test_a_chats_time_is_not_taken_from_a_duration(lite, tmp_path, value, read):
    (tmp_path / "a.jsonl").write_text(json.dumps({"time": value, "messages": [user("hi")]}))
    lite.import_files(tmp_path / "a.jsonl")
    (started,) = (conversation.started for conversation in lite.conversations())
    assert (started and iso(started)) == read


def test_numbered_files_stay_apart_from_zero_and_after_a_deletion(lite, tmp_path):
    write_tables(tmp_path, "1,user,a\n2,user,b\n", "0,user,c\n1,user,d\n2,user,e\n")
    lite.import_files(tmp_path)
    with pytest.raises(InputError, match="one by one"):
        lite.delete(["1"])
    lite.delete("1", exact=True)
    lite.import_files(tmp_path / "1.csv")
    assert sorted(map(texts, lite.conversations())) == [["b"], ["c"], ["d"], ["e"]]


def test_analyze_can_be_told_that_files_share_their_numbers(tmp_path, monkeypatch):
    def analyze_store(store, *_):
        raise SystemExit(list(map(texts, store.conversations())))

    monkeypatch.setattr("agentguard.analysis.pipeline.analyze_store", analyze_store)
    write_tables(tmp_path, "2,user,a\n", "2,bot,b\n")
    with pytest.raises(SystemExit) as stopped:
        build()(["analyze", str(tmp_path), "--shared-ids"], standalone_mode=False)
    assert stopped.value.code == [["a", "b"]]


@pytest.mark.parametrize("id", ["NULL", "N/A", "nan", "\\N", "1.23457E+15", "1,23E+15"])
def test_rows_whose_ids_are_lost_do_not_become_one_conversation(tmp_path, id):
    found, faults = imported(tmp_path, f"id;role;text\n{id};user;a\n{id};user;b\n1;user;c\n")
    assert (list(map(texts, found)), [" id" in fault for fault in faults]) == ([["c"]], [True] * 2)


@pytest.mark.parametrize("id", ["None", "undefined", " "])
def test_traces_that_spell_out_a_missing_session_stay_apart(tmp_path, id):
    spans = [span(n, n, n, [user(f"q{n}")], says("a"), **{"session.id": id}) for n in (1, 2)]
    traces = [
        {"id": q, "sessionId": id, "input": q, "output": "a", "observations": []}
        for q in ("q1", "q2")
    ]
    for content in (otlp(*spans), traces):
        found, _ = imported(tmp_path, json.dumps(content))
        assert list(map(texts, found)) == [["q1", "a"], ["q2", "a"]]


def test_a_whole_number_is_one_id_with_or_without_its_point(tmp_path):
    for content in ("id,role,text\n7.0,user,a\n", json.dumps({"id": 7.0, "messages": [user("a")]})):
        assert [found.id for found in imported(tmp_path, content)[0]] == ["7"]
    (tmp_path / "outcomes.csv").write_text("id,success\n7.0,1.0\n")
    assert read_outcomes(tmp_path / "outcomes.csv") == {"7": True}


@pytest.mark.parametrize("name", ["conversations", "messages"])
def test_a_document_that_lists_chats_is_not_one_chat(tmp_path, name):
    chats = [{"id": id, "messages": [user(id)]} for id in "ab"]
    found, faults = imported(tmp_path, json.dumps({name: chats}))
    assert ([(c.id, texts(c)) for c in found], faults) == ([("a", ["a"]), ("b", ["b"])], [])


def test_messages_of_several_conversations_are_not_one_chat(tmp_path):
    rows = [user(id) | {"conversation_id": id} for id in "ab"]
    for content in (rows, {"messages": rows}):
        found, (fault,) = imported(tmp_path, json.dumps(content))
        assert (found, "several conversations" in fault) == ([], True)


@pytest.mark.parametrize("rows", ["2c 2d 1a 1b", "2d 2c 1b 1a"])
def test_conversations_listed_newest_first_keep_their_order_within(tmp_path, rows):
    lines = [f"{n},{'user' if t in 'ac' else 'bot'},{t},2026-01-0{n}" for n, t in rows.split()]
    found, _ = imported(tmp_path, "\n".join(["id,role,text,time", *lines]))
    assert list(map(texts, found)) == [["a", "b"], ["c", "d"]]


def test_rows_that_disagree_on_the_order_of_dates_settle_nothing(tmp_path):
    content = "id,role,text,time\n1,user,a,13/01/2026\n2,user,b,01/14/2026\n"
    assert [iso(c.started)[:10] for c in imported(tmp_path, content)[0]] == [
        "2026-01-13",
        "2026-01-14",
    ]
    assert "--day-first" in imported(tmp_path, content + "3,user,c,01/02/2026\n")[1][0]


@pytest.mark.parametrize("in_chat", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
def test_a_chat_that_also_comes_as_a_table_is_not_doubled(lite, tmp_path, name, in_chat):
    messages = [{"role": "system", "content": "s"}, user("a"), says("b"), user("a")]
    rows = "".join(f"7f3a,{m['role']},{m['content']}\n" for m in messages[:3])
    (tmp_path / name).write_text("id,role,text\n" + rows)
    (tmp_path / "1.json").write_text(json.dumps({"id": "7f3a", "messages": messages[:in_chat]}))
    for _ in range(2):
        lite.import_files(tmp_path)
        assert [c.messages for c in lite.conversations()] == [messages[: max(3, in_chat)]]


def test_a_longer_copy_keeps_the_start_and_version_that_it_lacks(lite):
    lite.add([Conversation("a", [user("q")], started=5.0, version="v1")])
    lite.add([Conversation("a", [user("q"), says("a")])])
    assert (lite.get("a").started, lite.get("a").version) == (5.0, "v1")


def test_an_outcome_given_as_text_is_read_and_a_missing_one_is_refused(lite):
    lite.add([Conversation("a", [user("q")])])
    lite.set_outcomes({"a": "false"})
    with pytest.raises(InputError, match="neither true nor false"):
        lite.set_outcomes({"a": float("nan")})
    assert lite.outcomes() == {"a": False}


def test_a_mistaken_role_or_column_is_named(tmp_path):
    with pytest.raises(InputError, match="'person' is no role"):
        imported(tmp_path, table(), roles={"Kunde": "person"})
    assert "the column 'Wann'" in imported(tmp_path, table(), columns={"time": "Wann"})[1][0]
