"""The local back end as users meet it: templates, caching, threads and errors."""

import asyncio
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

from agentguard import Action, Budget, Guard, InputError, ModelError, ScriptedModel, ToolCall
from agentguard.models import Meter, Prompt, Request, Sample
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.local import LocalModel
from testkit import SMOL, tiny_models
from testkit.shop import ASK, TOOLS, refund

LONG = "abcdeedcbaabab" * 10
CALLED = Action(tool_calls=[ToolCall(name="lookup", arguments={"order": "A"}, id="123456789")])
HISTORY = [
    *ASK,
    CALLED.to_message(),
    {"role": "tool", "tool_call_id": "123456789", "content": "paid"},
]

KNOWS_TOOLS = (
    "{% if tools %}TOOLS {{ tools | tojson }}{% endif %}{% for m in messages %}"
    "<|im_start|>{{ m.role }}:{{ m.content }}{% if m.tool_calls %}[TOOL_CALLS]"
    "{{ m.tool_calls | map(attribute='function') | list | tojson }}{% endif %}<|im_end|>"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
)


def chat_format(template=None, context=8192):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = template or tokenizer.chat_template
    return ChatFormat(TokenizerCodec(tokenizer), context)


def rendered(chat, messages, tools=TOOLS, **rest):
    return chat.codec.decode(chat.prompt_ids(Prompt.checked(messages, tools, **rest)))


def test_tools_go_in_the_system_prompt_when_the_template_ignores_them():
    text, _ = rendered(chat_format(), [{"role": "system", "content": "Be kind."}, *HISTORY])
    assert text.startswith("<|im_start|>system\nBe kind.\n\nYou have these")
    assert '<tool_call>[{"name": "lookup", "arguments": {"order": "A"}}]</tool_call>' in text
    assert "user\n<tool_response>paid</tool_response>" in text


def test_tools_go_through_a_template_that_knows_them():
    text, opening = rendered(chat_format(KNOWS_TOOLS), HISTORY, tool_choice="refund")
    assert text.startswith("TOOLS [")
    assert '[TOOL_CALLS][{"name": "lookup", "arguments": {"order": "A"}}]' in text
    assert opening == '[TOOL_CALLS][{"name": "refund'


def test_a_template_without_a_system_role_still_gets_the_tools():
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    assert rendered(chat_format(template), ASK)[0].startswith("[user]You have these")


def test_a_think_block_that_the_template_opens_belongs_to_the_reply():
    chat = chat_format(KNOWS_TOOLS.replace("assistant:{%", "assistant: <think>\n{%"))
    text, opening = rendered(chat, ASK)
    assert (text[-10:], opening.strip()) == ("assistant:", "<think>")


def test_a_scorer_drops_the_oldest_turns_and_keeps_the_task():
    turns = [
        {"role": role, "content": f"turn {n}."} for n in range(50) for role in ("assistant", "user")
    ]
    chat = chat_format(context=150)
    ids, (reply,) = chat.scoring_ids(Prompt.checked([*ASK, *turns], None), [Action(text="Yes")])
    (text,) = chat.codec.decode([ids])
    assert 130 < len(ids) + len(reply) < 150
    assert (ASK[0]["content"] in text, "turn 49." in text, "turn 0." in text) == (True, True, False)
    huge = Prompt.checked("word " * 999 + "end", None)
    assert len(chat.scoring_ids(huge, [Action(text="Yes")])[0]) < 150


def test_characters_that_span_tokens_come_out_whole(smol):
    text = "Grüße 你好 🙂!"
    (sample,) = smol.score(Prompt.checked(ASK, None), [Action(text=text)], Meter())
    assert sample.text == text
    assert any(not token.text for token in sample.tokens)


def test_a_real_model_answers_and_the_tree_grows_live(smol):
    trees = []
    guard = Guard(smol, seed=0, max_tokens=16, on_tree=trees.append)
    decision = guard.decide("What is the capital of France?")
    assert "Paris" in decision.action.text
    assert 0.1 < decision.confidence < 1
    sizes = [sum(segment.tokens for segment in tree.segments) for tree in trees]
    assert sizes == sorted(sizes)
    assert sizes[0] < sizes[-1]
    assert trees[-1] == decision.tree
    again = guard.decide("What is the capital of France?")
    assert [(c.action, c.count) for c in again.candidates] == [
        (c.action, c.count) for c in decision.candidates
    ]


def test_a_real_model_scores_black_box_calls(smol):
    model = ScriptedModel({refund(5, order="Zq9"): 0.5, refund(5, order="A"): 0.5}, logprobs=False)
    decision = Guard(model, scorer=smol, seed=0).decide(ASK, TOOLS)
    assert (decision.basis, decision.action.tool_calls[0].arguments["order"]) == ("scorer", "A")


def test_transformers_own_parser_is_used_where_the_tokenizer_has_one(smol):
    model = copy.copy(smol)
    model._tokenizer = copy.deepcopy(smol._tokenizer)
    model._tokenizer.response_template = {
        "defaults": {"role": "assistant"},
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {
            "tool_calls": {
                "open": "<go>",
                "close": "</go>",
                "repeats": True,
                "content": "json",
                "transform": {"type": "function", "function": "{content}"},
            },
            "content": {"close": "<|im_end|>", "content": "text"},
        },
    }
    prompt = Prompt.checked(ASK, TOOLS)
    text = '<go>{"name": "lookup", "arguments": {"order": "A"}}</go>'
    sample = Sample.of(smol.format.given_tokens(smol.format.codec.encode(text)))
    action = model._parsed_by_transformers(sample, smol.format.prompt_ids(prompt)[0], prompt)
    assert [(call.name, call.arguments) for call in action.tool_calls] == [
        ("lookup", {"order": "A"})
    ]


def computed(model, text, **options):
    before = model.runner.tokens_computed
    request = Request(Prompt.checked(text, None), **{"seed": 0, "max_tokens": 1} | options)
    return model.sample(request), model.runner.tokens_computed - before


def test_the_prompt_and_the_branch_taken_are_read_once():
    model, _ = tiny_models.build(guess=False)
    draw, _ = computed(model, LONG, n=30, max_tokens=6)
    taken = max((sample.text for sample in draw.samples), key=len)
    assert len(taken) == 6
    assert computed(model, LONG + taken + "ab")[1] == 3


def test_other_conversations_are_kept_and_share_their_system_prompt():
    model, _ = tiny_models.build(guess=False)
    first, second = LONG + "a" * 100, LONG + "b" * 100
    assert [computed(model, text)[1] for text in (first, second, first, second)] == [
        240,
        100,
        16,
        16,
    ]
    assert tiny_models.tokens_held(model.runner) < 240 + 2 * 240 - len(LONG)


def test_shared_prefixes_are_computed_once():
    model, _ = tiny_models.build(guess=False)
    draw, count = computed(model, LONG, n=200, max_tokens=3)
    stems = {sample.text[:length] for sample in draw.samples for length in (1, 2)} - {""}
    assert count == len(LONG) + len(stems)


def test_threads_share_a_model():
    guard = Guard(tiny_models.build()[0], seed=0, max_tokens=8)
    prompts = [LONG[: 40 + 7 * n] for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        together = [decision.action for decision in pool.map(guard.decide, prompts)]
    assert together == [guard.decide(prompt).action for prompt in prompts]


def test_observing_gives_way_to_the_agent_and_loses_nothing():
    guard = Guard(tiny_models.build()[0], mode="observe", seed=0, max_tokens=8, alpha=0.001)
    for length in range(20, 30):
        guard.decide(LONG[:length])
    assert [d.tree.cut for d in guard.observer.wait()] == [False] * 10


async def test_cancelling_stops_the_walk():
    started, may_go_on, passes = threading.Event(), threading.Event(), []

    def on_tree(tree):
        passes.append(tree)
        started.set()
        may_go_on.wait(30)

    model, _ = tiny_models.build(guess=False)
    step = asyncio.create_task(Guard(model, alpha=0.001, on_tree=on_tree).adecide(LONG))
    await asyncio.to_thread(started.wait)
    step.cancel()
    await asyncio.wait([step])
    may_go_on.set()
    await asyncio.to_thread(model.clear_cache)
    assert len(passes) == 1


def test_budgets_cut_the_walk_and_say_so():
    model, _ = tiny_models.build(guess=False)
    assert Guard(model, alpha=0.001, max_nodes=20).decide(LONG).tree.cut
    decision = Guard(model, alpha=0.001, budget=Budget(tokens=len(LONG) + 20)).decide(LONG)
    assert decision.tree.cut
    assert decision.usage.completion_tokens < 60


def test_template_options_reach_the_template_from_a_configuration_file(tmp_path, monkeypatch):
    tokenizer = tiny_models.tokenizer()
    tokenizer.chat_template += "{{ ending }}"
    monkeypatch.setattr("transformers.AutoTokenizer.from_pretrained", lambda *_, **__: tokenizer)
    tiny_models.network("llama").save_pretrained(tmp_path)
    (tmp_path / "agentguard.toml").write_text('template_options = { ending = "eee" }')
    guard = Guard(tmp_path, config=tmp_path / "agentguard.toml", max_tokens=2)
    assert guard.decide("ab").usage.prompt_tokens == len("abeee")


@pytest.mark.parametrize("model", ["openai:m", ScriptedModel("Hi."), None])
def test_template_options_that_would_be_ignored_are_an_error(model):
    with pytest.raises(InputError, match="template_options needs a model"):
        Guard(model, template_options={"enable_thinking": False})


def test_the_callers_network_is_left_as_it_was():
    _, plain = tiny_models.build()
    assert plain.config._attn_implementation == "sdpa"


def test_errors_name_the_cause(smol, tmp_path):
    with pytest.raises(InputError, match="context holds 8192: shorten"):
        Guard(smol).decide("word " * 9000)
    with pytest.raises(InputError, match="text only"):
        Guard(smol).decide([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}])
    with pytest.raises(ModelError, match="Cannot load the model"):
        Guard(tmp_path)
    with pytest.raises(InputError, match="Unknown dtype"):
        LocalModel(SMOL, dtype="int3")


def test_an_assistants_content_blocks_are_read_as_its_words_and_calls():
    blocks = [{"type": "reasoning", "reasoning": "hm"}, {"type": "tool_call", "name": "lookup"}]
    with_blocks = [HISTORY[0], {**HISTORY[1], "content": blocks}, HISTORY[2]]
    assert rendered(chat_format(), with_blocks) == rendered(chat_format(), HISTORY)
