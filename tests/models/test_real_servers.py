"""Every client against real vLLM and llama.cpp servers. `make test-servers` runs these."""

import json
import math
import os
import subprocess
import sys

import openai
import pytest
import servers
import torch
from langchain_openai import ChatOpenAI
from make_gguf import make_gguf
from transformers import AutoModelForCausalLM

from agentguard import Action, Guard
from agentguard._internal.flow import perform, run
from agentguard.doctor import probe
from agentguard.models import Meter, Prompt, load_model
from agentguard.models.vllm import VllmModel
from agentguard_openai import decision_of, wrap
from testkit import LARGE, SMOL
from testkit.agents import Shop
from testkit.shop import tool

pytestmark = pytest.mark.servers

TEMPLATE = servers.ROOT / "scripts" / "smollm2_tools.jinja"
TASK = [{"role": "user", "content": "Refund an amount of 20 on order A17."}]
TOOLS = [tool("refund", ["order", "amount"], order="string", amount="integer")]
TAGS = (
    "{{ (tools or []) | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content or '' }}"
    "{% if (m.tool_calls or []) | length > 1 %}{{ raise_exception('one call') }}{% endif %}"
    "{% for c in m.tool_calls or [] %}<do>{{ c.function.name }}"
    "{% for k, v in c.function.arguments.items() %}<k>{{ k }}</k>"
    "<v>{{ v if v is string else v | tojson }}</v>{% endfor %}</do>{% endfor %}<|im_end|>"
    "{% endfor %}{% if add_generation_prompt %}assistant:"
    "{{ '<think></think>' if enable_thinking is false }}{% endif %}"
)
QUESTION = "Name one fruit, in one word."
SETTINGS = {"k": 4, "seed": 0, "max_tokens": 48, "escalate_below": 0.3}


def finish_task(client, **options):
    """An agent's loop, by hand. Returns the calls that ran, and the first step's decision."""
    history, ran, decisions = list(TASK), [], []
    for _ in range(2):
        reply = client.chat.completions.create(
            model=LARGE, messages=history, tools=TOOLS, **options
        )
        decisions.append(decision_of(reply))
        history.append(reply.choices[0].message)
        for call in history[-1].tool_calls or ():
            ran.append(json.loads(call.function.arguments))
            result = "The refund is done. Tell the user so in plain words."
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert history[-1].content
    return ran, decisions[0]


class EveryClient:
    def test_the_wrapped_client(self, address):
        ran, decision = finish_task(wrap(openai.OpenAI(base_url=address, api_key="k"), **SETTINGS))
        assert ran == [{"order": "A17", "amount": 20}]
        assert (decision.basis, decision.tree.partial) == ("logprobs", True)

    def test_the_proxy(self, address):
        command = [sys.executable, "-m", "agentguard.cli", "serve", "--base-url", address]
        command += ["--model", f"{self.kind}:{LARGE}", "-k", 4, "--seed", 0, "--max-tokens", 48]
        with servers.serving(command, {"AGENTGUARD_TOKEN": "t"}) as proxy:
            client = openai.OpenAI(base_url=proxy, api_key="t")
            ran, decision = finish_task(client)
            hello = [{"role": "user", "content": "Say hello in five words."}]
            chunks = list(client.chat.completions.create(model="m", messages=hello, stream=True))
        assert ran == [{"order": "A17", "amount": 20}]
        assert decision.tree.partial == (self.kind == "openai")
        pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
        assert sum(map(bool, pieces)) > 1
        assert "".join(pieces).strip() == decision_of(chunks[-1]).action.text

    def test_a_langgraph_agent(self, address):
        agent = Shop(ChatOpenAI(model=LARGE, base_url=address, api_key="k"), **SETTINGS)
        is_paused = agent.run({"messages": TASK})
        while is_paused:  # This model may ask, unsurely, for the same refund again.
            is_paused = agent.resume({"type": "reject" if agent.ran else "approve"})
        assert agent.ran == [("A17", 20)]
        assert agent.messages[1].response_metadata["agentguard"]["basis"] == "logprobs"
        assert agent.messages[-1].text

    def test_the_doctor(self, address):
        report = probe(load_model(f"openai:{LARGE}", address))
        works = {name: check.works for name, check in report.checks.items()}
        assert works == dict.fromkeys(works, True) | {"scoring": self.kind == "vllm"}


class TestVllm(EveryClient):
    kind = "vllm"

    @pytest.fixture(scope="class")
    @staticmethod
    def address():
        options = [
            "--chat-template",
            TEMPLATE,
            "--enable-auto-tool-choice",
            "--tool-call-parser",
            "xlam",
        ]
        with servers.vllm(LARGE, *options) as address:
            yield address


class TestLlamaCpp(EveryClient):
    kind = "openai"

    @pytest.fixture(scope="class")
    @staticmethod
    def address():
        gguf = make_gguf(LARGE, "f16")
        with servers.llamacpp(
            gguf, "--chat-template-file", TEMPLATE, "--ctx-size", 4096
        ) as address:
            yield address


def leaves(tree):
    return {
        (leaf["text"], leaf["finished"]): math.log(leaf["probability"]) for leaf in tree["leaves"]
    }


@pytest.fixture(scope="module")
def tolerance(smol):
    """Twice the largest difference between bfloat16 and float32, on the paths compared."""
    prompt = smol.format.prompt_ids(Prompt.checked(QUESTION, None))[0]
    ids = torch.tensor([prompt + smol.format.codec.encode("One fruit is an apple.")])
    with torch.inference_mode():
        low, high = (
            AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype)(ids)
            .logits.float()
            .log_softmax(-1)
            for dtype in (torch.bfloat16, torch.float32)
        )
    return (
        2
        * (low - high)[0, len(prompt) - 1 : -1]
        .gather(1, ids[0, len(prompt) :, None])
        .abs()
        .max()
        .item()
    )


def assert_same_tree(theirs, smol, tolerance):
    ours = Guard(smol, alpha=0.02, max_tokens=12).decide(QUESTION).tree.model_dump()
    assert len(ours["leaves"]) > 3
    assert leaves(theirs) == pytest.approx(leaves(ours), abs=tolerance)
    assert not theirs["partial"]
    print(
        "largest gap",
        max(abs(leaves(theirs)[k] - v) for k, v in leaves(ours).items()),
        "of",
        tolerance,
    )


def test_a_vllm_server_agrees_with_the_local_engine(smol, tolerance):
    actions = [Action(text=text) for text in ("An apple.", "Grüße 🙂")]
    with servers.vllm(SMOL) as address:
        model = load_model(f"vllm:{SMOL}", address)
        decision = Guard(model, alpha=0.02, max_tokens=12, k=2).decide(QUESTION)
        theirs = run(perform(model.score, Prompt.checked(QUESTION, None), actions, Meter()))
        assert probe(model).checks["scoring"].works
    assert_same_tree(decision.tree.model_dump(), smol, tolerance)
    assert decision.usage.requests < decision.tree.leaf_count
    for their, our in zip(
        theirs, smol.score(Prompt.checked(QUESTION, None), actions, Meter()), strict=True
    ):
        assert their.text == our.text
        assert [t.logprob for t in their.tokens] == pytest.approx(
            [t.logprob for t in our.tokens], abs=tolerance
        )


def test_a_vllm_server_applies_template_options_and_its_syntax_is_learned():
    options = {"enable_thinking": False}
    with servers.vllm(SMOL, "--chat-template", TAGS) as address:
        chat = VllmModel(SMOL, base_url=address, template_options=options)._engine.format
        (prompt,) = chat.codec.decode(chat.prompt_ids(Prompt.checked(TASK, TOOLS))[:1])
    assert prompt.endswith("<think></think>")
    assert (chat.syntax.calls.opening, chat.syntax.calls.between) == ("<do>", None)


IN_PROCESS = f"""
from agentguard import Guard, ScriptedModel
from agentguard.models.vllm import VllmModel

if __name__ == "__main__":
    model = VllmModel({SMOL!r}, dtype="float32", enforce_eager=True, max_model_len=1024)
    box = ScriptedModel({{"An apple.": 0.5, "Qz xw.": 0.5}}, logprobs=False)
    scored = Guard(box, scorer=model, policy="soft-sc-min", seed=0).decide({QUESTION!r})
    assert (scored.basis, scored.action.text) == ("scorer", "An apple.")
    tree = Guard(model, alpha=0.02, max_tokens=12).decide({QUESTION!r}).tree
    print("TREE", tree.model_dump_json())
"""


def test_vllm_in_process_agrees_with_the_local_engine(smol, tolerance, tmp_path):
    (tmp_path / "step.py").write_text(IN_PROCESS)
    command = [servers.peer("vllm"), tmp_path / "step.py"]
    output = subprocess.check_output(command, env=os.environ | servers.VLLM_ENVIRONMENT, text=True)
    assert_same_tree(json.loads(output.partition("TREE ")[2].splitlines()[0]), smol, tolerance)
