"""Learning a model's syntax from its chat template.

The templates here are made up. Each one has the structure of one kind of real template, with
markers that no model uses, so a test can pass only if the syntax was learned.
"""

import copy
import functools
import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from agentguard import Action, Guard, InputError, ScriptedModel, ToolCall
from agentguard.messages import Toolbox
from agentguard.messages.markup import certain_words
from agentguard.models import Prompt, Request, Sample
from agentguard.models.chat_format import ChatFormat, TokenizerCodec, checked_template_options
from agentguard.selection import Reader
from agentguard_envs.bench import pool
from testkit import GRANITE, SMOL, SMOL3
from testkit.shop import ASK, TOOLS, refund

FRAME = (
    "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}{% for m in messages %}"
    "<|from|>{{ m.role }}:"
    "{% if m.tool_calls %}CALLS{% elif m.role == 'assistant' %}WORDS{% else %}{{ m.content }}"
    "{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|from|>assistant:{% endif %}"
)
EACH_CALL = "{% for c in m.tool_calls %}{% set f = c.function %}"
EACH_ARGUMENT = "{% for k, v in f.arguments.items() %}"
END = "{% endfor %}"
RAW = "{{ v if v is string else v | tojson }}"
COMMA = "{{ '' if loop.last else ',' }}"
THOUGHT = "{% if m.thinking %}<|lane|>mind<|body|>{{ m.thinking }}<|next|>{% endif %}"


def template(calls, words="{{ m.content }}"):
    return FRAME.replace("CALLS", calls).replace("WORDS", words)


TEMPLATES = {
    "json object": template(
        "<|do|>[" + EACH_CALL + '{"id": "{{ c.id }}", "tool": "{{ f.name }}", '
        '"with": {{ f.arguments | tojson }}}' + COMMA + END + "]<|done|>"
    ),
    "tags": template(
        EACH_CALL + "<do>{{ f.name }}" + EACH_ARGUMENT
        + f"<k>{{{{ k }}}}</k><v>{RAW}</v>{END}</do>{END}"
    ),
    "typed tags": template(
        "<all>" + EACH_CALL + '<run tool="{{ f.name }}">' + EACH_ARGUMENT
        + '<a key="{{ k }}" text="{{ v is string }}">' + f"{RAW}</a>{END}</run>{END}</all>"
    ),
    "python": template(
        "<|do|>" + EACH_CALL + "{{ f.name }}(" + EACH_ARGUMENT + "{{ k }}={{ v | pprint }}"
        + f"{COMMA}{END});{END}<|done|>"
    ),
    "quote token": template(
        EACH_CALL + "<|do|>{{ f.name }}{ " + EACH_ARGUMENT
        + "{{ k }}:{{ '<|q|>' ~ v ~ '<|q|>' if v is string else v | tojson }}"
        + f"{COMMA}{END}}}<|done|>{END}"
    ),
    "channels": template(
        THOUGHT + "{% set f = m.tool_calls[0].function %} for=tools.{{ f.name }}<|lane|>work json"
        "<|body|>{{ f.arguments | tojson }}",
        THOUGHT + "<|lane|>user<|body|>{{ m.content }}",
    ),
    "one call": template(
        "{% if m.tool_calls | length > 1 %}{{ raise_exception('one at a time') }}{% endif %}"
        + EACH_CALL + '{"tool": "{{ f.name }}", "with": {{ f.arguments | tojson }}}' + END
    ),
    "short ids": template(
        EACH_CALL + "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}"
        "[DO]{{ f.name }}[ID]{{ c.id }}[WITH]{{ f.arguments | tojson }}" + END
    ),
    "unreadable": template(EACH_CALL + "<do>{{ f.name }} {{ f.arguments.values() | join }}" + END),
    "no calls": template(""),
}  # fmt: skip
LEARNED = list(TEMPLATES)[:-2]
EVERY_MODEL = [*TEMPLATES, GRANITE, SMOL3, SMOL]
CALLS = [
    ToolCall(name="refund", arguments={"order": "7", "amount": 5551}),
    ToolCall(name="lookup", arguments={"order": "B\n5552", "full": True}),
]


@functools.cache
def tokenizer(name):
    return AutoTokenizer.from_pretrained(name)


class TemplateCodec(TokenizerCodec):
    def __init__(self, source, options):
        super().__init__(tokenizer(SMOL), {"chat_template": source, **options})


@functools.cache
def chat_format(model, **options):
    if model in TEMPLATES or "{%" in model:
        return ChatFormat(TemplateCodec(TEMPLATES.get(model, model), options), 8192)
    return ChatFormat(TokenizerCodec(tokenizer(model), options), 8192)


def read(chat, text):
    return Reader(Toolbox(TOOLS)).read(Sample(text, syntax=chat.syntax))


def rendered(chat, messages, **rest):
    return chat.codec.decode(chat.prompt_ids(Prompt.checked(messages, TOOLS, **rest)))


@pytest.mark.parametrize("model", EVERY_MODEL)
@pytest.mark.parametrize(
    "action", [Action(tool_calls=CALLS), Action(text="See [1] <b>now</b>.")], ids=["calls", "words"]
)
def test_what_the_model_writes_is_read_back(model, action):
    chat = chat_format(model)
    proposal = read(chat, chat.reply_text(action))
    assert (proposal.action, proposal.problem) == (action, None)


@pytest.mark.parametrize("model", LEARNED)
def test_a_readable_template_keeps_its_own_way_of_showing_tools(model):
    assert rendered(chat_format(model), ASK)[0].startswith("TOOLS [")


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_earlier_calls_and_results_reach_the_prompt_in_order(model):
    calls = [call.model_copy(update={"id": f"call_with_long_id_{call.name}"}) for call in CALLS]
    results = [{"role": "tool", "tool_call_id": c.id, "content": f"done {c.name}"} for c in calls]
    text, _ = rendered(chat_format(model), [*ASK, Action(tool_calls=calls).to_message(), *results])
    assert text.index("5551") < text.index("done refund")
    assert text.index("5552") < text.index("done lookup")


@pytest.mark.parametrize("model", EVERY_MODEL)
@pytest.mark.parametrize(("choice", "name"), [("required", ""), ("refund", "refund")])
def test_tool_choice_begins_a_call_up_to_the_name(model, choice, name):
    chat = chat_format(model)
    whole = chat.reply_text(Action(tool_calls=[CALLS[0].model_copy(update={"id": "1"})]))
    opening = rendered(chat, ASK, tool_choice=choice)[1]
    rest = "refund".removeprefix(name) + whole.partition("refund")[2]
    assert read(chat, opening + rest).action.tool_calls == CALLS[:1]


@pytest.mark.parametrize("model", LEARNED)
def test_a_call_that_ends_early_never_runs_or_passes_as_a_reply(model):
    chat = chat_format(model)
    text = chat.reply_text(Action(tool_calls=CALLS[:1]))
    for end in range(text.index("order"), text.index("5551") + 4):
        proposal = read(chat, text[:end])
        assert (bool(proposal.problem), proposal.is_reply) == (True, False), text[:end]


@pytest.mark.parametrize("model", LEARNED)
def test_no_part_of_a_call_streams(model):
    chat = chat_format(model)
    text = chat.reply_text(Action(tool_calls=CALLS))
    assert {certain_words(text[:end], chat.syntax) for end in range(len(text) + 1)} == {""}


TEXTS = st.text(st.sampled_from(list("a7 \n'\"\\,=:(){}[]<é")), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize("model", LEARNED)
@settings(max_examples=25)
@given(order=TEXTS, items=st.lists(VALUES, max_size=2))
def test_any_values_are_read_back(model, order, items):
    chat, call = chat_format(model), ToolCall(name="refund", arguments={"order": order, "x": items})
    assert read(chat, chat.reply_text(Action(tool_calls=[call]))).action.tool_calls == [call]


def test_the_place_of_each_value_is_known():
    chat = chat_format("tags")
    text = chat.reply_text(Action(tool_calls=CALLS[:1]))
    tokens = chat.given_tokens(chat.codec.encode(text))
    (places,) = (
        Reader(Toolbox(TOOLS)).read(Sample(text, tokens, syntax=chat.syntax)).layout.arguments
    )
    assert [text[slice(*span)] for span in places.values()] == ["7", "5551"]


def test_a_local_models_samples_are_read_in_its_own_syntax(smol):
    model = copy.copy(smol)
    model.format = chat_format("tags")
    request = Request(Prompt.checked(ASK, TOOLS, tool_choice="refund"), temperature=0, max_tokens=1)
    (sample,) = model.sample(request).samples
    assert len(Reader(Toolbox(TOOLS)).read(sample).action.tool_calls) == 1


def test_a_scorer_scores_calls_in_its_own_syntax(smol):
    scorer = copy.copy(smol)
    scorer.format = chat_format("tags")
    model = ScriptedModel({refund(5, order="Zq9"): 0.5, refund(5, order="A"): 0.5}, logprobs=False)
    assert Guard(model, scorer=scorer, seed=0).decide(ASK, TOOLS).basis == "scorer"


def test_a_stored_sample_keeps_its_syntax():
    sample = Sample("", [], syntax=chat_format("typed tags").syntax)
    assert pool.decode(json.loads(json.dumps(pool.encode(sample)))) == sample


def test_a_template_whose_calls_cannot_be_read_is_reported_when_it_loads(caplog):
    with caplog.at_level(logging.WARNING):
        chat = chat_format.__wrapped__("unreadable")
    assert "cannot read" in caplog.text
    assert "You have these tools" in rendered(chat, ASK)[0]


def test_a_header_may_order_its_parts_unlike_the_template():
    text = (
        "<|lane|>mind<|body|>Try for=tools.refund now.<|next|>"
        '<|lane|>work for=tools.lookup <|as|>json<|body|>{"order": "A"}'
    )
    call = ToolCall(name="lookup", arguments={"order": "A"})
    assert read(chat_format("channels"), text).action == Action(tool_calls=[call])


def test_a_thought_in_the_models_own_markers_is_no_part_of_the_reply():
    text = "<|lane|>mind<|body|>Hm.<|next|><|lane|>user<|body|>Done."
    proposal = read(chat_format("channels"), text)
    assert (proposal.action.text, proposal.after_thought) == ("Done.", True)


def test_an_action_inside_a_thought_does_not_end_the_sample():
    until = chat_format("channels").in_common_syntax(lambda text: "ls" in text.split("</think>")[1])
    thought = "<|lane|>mind<|body|>Perhaps ls."
    assert (until(thought), until(f"{thought}<|next|><|lane|>user<|body|>ls")) == (False, True)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (GRANITE, '<|tool_call|>[{"name": "lookup", "arguments": {}}]'),
        (SMOL3, '<tool_call>\n{"name": "lookup", "arguments": {}}\n</tool_call>'),
    ],
)
def test_a_format_that_the_template_only_describes_is_used(model, text):
    assert chat_format(model).reply_text(Action(tool_calls=[ToolCall(name="lookup")])) == text


@pytest.mark.parametrize("model", [GRANITE, SMOL3])
def test_a_system_message_does_not_displace_the_description_of_calls(model):
    chat, system = chat_format(model), {"role": "system", "content": "Be kind."}
    plain, instructed = (rendered(chat, messages)[0] for messages in (ASK, [system, *ASK]))
    assert instructed.count("tool_call") == plain.count("tool_call") > 0


def test_a_system_message_that_the_template_drops_joins_the_first_user_message():
    source = TEMPLATES["tags"].replace("in messages", "in messages if m.role != 'system'")
    text, _ = rendered(chat_format(source), [{"role": "system", "content": "Be kind."}, *ASK])
    assert "user:Be kind.\n\nPlease refund" in text


@pytest.mark.parametrize(
    ("model", "options", "limit"),
    [
        (SMOL3, {}, 8192),
        (SMOL3, {"enable_thinking": False}, 512),
        (GRANITE, {}, 512),
        (GRANITE, {"thinking": True}, 8192),
        ("channels", {}, 8192),
        (SMOL, {}, 512),
    ],
)
def test_a_model_that_may_think_gets_room_for_it(model, options, limit):
    chat = chat_format(model, **options)
    assert chat.default_max_tokens(chat.prompt_ids(Prompt.checked(ASK, None))[0]) == limit


def test_a_forced_call_closes_the_thought_that_the_template_opens():
    source = TEMPLATES["tags"].replace("assistant:{% endif", "assistant:\n<think>\n{% endif")
    opening = rendered(chat_format(source), ASK, tool_choice="required")[1]
    assert "".join(opening.split()) == "<think></think><do>"


@pytest.mark.parametrize("options", ["enable_thinking", {"tools": []}])
def test_bad_template_options_are_named(options):
    with pytest.raises(InputError, match="template_options"):
        checked_template_options(options)
